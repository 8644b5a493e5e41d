"""The ways of saving and loading, through `fluid.io`."""

import json
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock.fluid as fluid
from oarlock.errors import Error, IoError, OarlockWarning
from saving import PARAMETERS, WAYS, array, build, feed, flip_bit, put, set_format, start, values

pytestmark = pytest.mark.filterwarnings("error")

MANIFEST = "oarlock-manifest.json"
io, main = fluid.io, fluid.default_main_program


@pytest.mark.parametrize("way", WAYS)
def test_an_overwrite_loads_back(tmp_path, way):
    save, load = WAYS[way]
    exe, prediction = start()
    save(exe, tmp_path, prediction)
    exe.run(feed=feed(1))
    save(exe, tmp_path, prediction)
    saved = values()
    exe.run(feed=feed(2))
    later = values()
    load(exe, tmp_path)
    whole = way in ("persistables", "combined", "pickles")
    assert values() == {name: saved[name] if whole or name in PARAMETERS else later[name] for name in saved}
    assert not list(tmp_path.glob(".*"))


def sweep_damage(folder, way, every):
    save, load = WAYS[way]
    exe, prediction = start(optimizer=fluid.optimizer.SGD)
    save(exe, folder, prediction)
    exe.run(feed=feed(1))
    before = values()
    for file in sorted(folder.iterdir()):
        whole = file.read_bytes()
        places = sorted({*range(0, len(whole), every), len(whole) - 1})
        damaged = [whole[:at] for at in places] + [whole + b"\0"]
        damaged += [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in places]
        with open(file, "r+b", buffering=0) as out:
            for content in [*damaged, whole]:
                os.pwrite(out.fileno(), content, 0)
                out.truncate(len(content))
                if content is not whole:
                    with pytest.raises(IoError, match=f"{file.name} is damaged"):
                        load(exe, folder)
        if file.name != MANIFEST:
            file.unlink()
            with pytest.raises(IoError, match=f"{file.name} is missing"):
                load(exe, folder)
            file.write_bytes(whole)
        assert values() == before
    load(exe, folder)
    assert values() != before


@pytest.mark.parametrize("way", WAYS)
def test_damage_is_refused_by_name(tmp_path, way):
    sweep_damage(tmp_path, way, 61)


@pytest.mark.full
@pytest.mark.parametrize("way", ["persistables", "combined", "inference"])
def test_damage_at_every_byte_is_refused_by_name(tmp_path, way):
    sweep_damage(tmp_path, way, 1)


def test_a_file_from_another_save_is_refused(tmp_path):
    exe, _ = start()
    io.save_persistables(exe, tmp_path / "old")
    exe.run(feed=feed(1))
    io.save_persistables(exe, tmp_path / "new")
    (tmp_path / "old/fc_0.w_0").replace(tmp_path / "new/fc_0.w_0")
    with pytest.raises(IoError, match="fc_0.w_0 is damaged.*oarlock checkpoint accept"):
        io.load_persistables(exe, tmp_path / "new")


@pytest.mark.parametrize("filename", [None, "all"])
def test_plain_files_that_are_cut_or_garbled_end_in_an_error(tmp_path, filename):
    exe, _ = start()
    io.save_params(exe, tmp_path, filename=filename)
    (tmp_path / MANIFEST).unlink()
    file = tmp_path / (filename or "fc_1.w_0")
    whole, before = file.read_bytes(), values()
    for size in range(0, len(whole), 7 if filename else 1):
        file.write_bytes(whole[:size])
        with pytest.raises(Error, match=file.name):
            io.load_params(exe, tmp_path, filename=filename)
    for at in range(26):  # The header.
        file.write_bytes(whole)
        flip_bit(file, at, 6)
        with pytest.raises(Error, match="fc_1.w_0|embedding_0.w_0|all"):
            io.load_params(exe, tmp_path, filename=filename)
    assert values() == before


def test_saves_share_a_folder_with_each_other_and_the_users_files(tmp_path):
    exe, prediction = start()
    (tmp_path / "logs").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    first = values()
    fluid.save(main(), tmp_path / "first")
    exe.run(feed=feed(1))
    second = values()
    io.save_persistables(exe, tmp_path)
    io.save_inference_model(tmp_path, "word", prediction, exe)
    fluid.load(main(), tmp_path / "first.pdparams")
    assert values() == first
    fluid.load(main(), tmp_path)
    assert values() == second
    assert (tmp_path / "notes.txt").read_text() == "mine" and (tmp_path / "logs").is_dir()
    assert {"first.pdopt", "__model__", "learning_rate_0"} < set(json.loads((tmp_path / MANIFEST).read_text())["files"])


@pytest.mark.parametrize("folder", [".", "", "link", "link/", "a b/模型 é", os.fsdecode(b"latin-\xe9"), "new/../other"])
def test_any_folder_will_do(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    Path("target").mkdir()
    Path("link").symlink_to("target")
    exe, _ = start()
    saved = values()
    for _ in range(2):
        io.save_persistables(exe, folder)
    exe.run(feed=feed(1))
    io.load_persistables(exe, folder)
    assert values() == saved and Path("link").is_symlink() and Path(folder, "fc_0.w_0").is_file()


def persistable(name, value):
    put(name, value)
    return main().global_block().create_var(name=name, shape=value.shape, dtype=value.dtype, persistable=True)


@pytest.mark.parametrize("name", ["../out", "/out", "a/../../out", MANIFEST, ".oarlock-lock", "link/out", "nul\0"])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    (tmp_path / "save").mkdir()
    (tmp_path / "save/link").symlink_to(tmp_path)
    persistable(name, np.ones(1, "float32"))
    with pytest.raises(Error, match="cannot name a saved file|a file or a link"):
        io.save_persistables(fluid.Executor(), tmp_path / "save")
    assert sorted(os.listdir(tmp_path)) == ["save"] and os.listdir(tmp_path / "save") == ["link"]


@pytest.mark.parametrize("way", ["persistables", "combined", "pickles"])
def test_every_type_and_odd_shapes_and_names(tmp_path, way):
    for dtype in ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"):
        persistable(f"层/{dtype}/w", np.arange(6).reshape(2, 3).astype(dtype))
    persistable("empty", np.zeros((0, 3), "float32"))
    persistable("several pieces", np.arange(700_001, dtype="int32"))
    saved = values()
    WAYS[way][0](fluid.Executor(), tmp_path, None)
    with fluid.scope_guard(fluid.Scope()):
        WAYS[way][1](fluid.Executor(), tmp_path)
        assert values() == saved and array("empty").shape == (0, 3)


def test_sequences_and_sparse_rows_keep_fluids_bytes(tmp_path):
    def body(values):
        description = bytes([8, 5, 16, len(values), 16, 1])
        return np.int32([0, len(description)]).tobytes() + description + np.float32(values).tobytes()

    files = {
        "nested": bytes(4) + np.int64([1, 24, 0, 1, 3]).tobytes() + body([1, 2, 3]),
        "sparse": bytes(4) + np.int64([2, 7, 0, 10]).tobytes() + body([5, 6]),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    block, exe = main().global_block(), fluid.Executor()
    block.create_var(name="nested", shape=[-1, 1], lod_level=1, persistable=True)
    block.create_var(name="sparse", shape=[10, 1], type=fluid.core.VarDesc.VarType.SELECTED_ROWS, persistable=True)
    io.load_persistables(exe, tmp_path)
    assert fluid.global_scope().find_var("nested").get_tensor().lod() == [[0, 1, 3]]
    assert fluid.global_scope().find_var("sparse").get_selected_rows().rows() == [7, 0]
    io.save_persistables(exe, tmp_path / "again")
    assert {name: (tmp_path / "again" / name).read_bytes() for name in files} == files
    with pytest.raises(Error, match="combined file cannot"):
        io.save_persistables(exe, tmp_path / "again", filename="all")


def test_mistakes_are_explained(tmp_path):
    build()
    exe = fluid.Executor()
    with pytest.raises(Error, match="has no value. Run the startup program"):
        io.save_persistables(exe, tmp_path / "save")
    with pytest.raises(IoError, match="save does not exist"):
        io.load_persistables(exe, tmp_path / "save")
    exe.run(fluid.default_startup_program())
    io.save_params(exe, tmp_path / "save")
    with pytest.raises(Error, match="save_params leaves out optimizer state"):
        io.load_persistables(exe, tmp_path / "save")
    with pytest.warns(OarlockWarning, match="these keep their values"):
        fluid.load(main(), tmp_path / "save")
    with pytest.raises(IoError, match="has no __model__"):
        io.load_inference_model(tmp_path / "save", exe)
    with pytest.raises(IoError, match="cannot make the folder"):
        io.save_params(exe, tmp_path / "save/fc_0.w_0")
    with pytest.raises(IoError, match="a folder has that name"):
        io.save_params(exe, tmp_path, filename="save")
    with pytest.warns(OarlockWarning, match="Is this the right program"):
        io.load_persistables(exe, tmp_path / "save", fluid.Program())


def test_a_save_onto_a_damaged_manifest_names_the_way_out(tmp_path):
    exe, _ = start()
    io.save_params(exe, tmp_path)
    flip_bit(tmp_path / MANIFEST, 30)
    with pytest.raises(IoError, match="Remove the manifest"):
        io.save_params(exe, tmp_path)
    (tmp_path / MANIFEST).unlink()
    io.save_params(exe, tmp_path)
    io.load_params(exe, tmp_path)


def test_a_later_format_is_refused(tmp_path):
    xxhash = pytest.importorskip("xxhash")
    exe, _ = start()
    io.save_params(exe, tmp_path)
    text = (tmp_path / MANIFEST).read_text()
    assert json.loads(text)["files"]["fc_0.w_0"]["xxh3"] == xxhash.xxh3_64_hexdigest(
        (tmp_path / "fc_0.w_0").read_bytes()
    )
    set_format(tmp_path, 2)
    for call in (io.load_params, io.save_params):
        with pytest.raises(Error, match="has format 2"):
            call(exe, tmp_path)


def test_a_missing_learning_rate_is_the_programs_own(tmp_path):
    exe, _ = start()
    saved = values()
    io.save_persistables(exe, tmp_path)
    for name in (MANIFEST, "learning_rate_0"):  # As Paddle's fleet saves.
        (tmp_path / name).unlink()
    with fluid.scope_guard(fluid.Scope()), pytest.warns(OarlockWarning, match="own learning rate is kept"):
        io.load_persistables(exe, tmp_path)
        assert values() == saved


def test_readers_never_see_a_mix_while_a_writer_overwrites(tmp_path):
    for name in "abcd":
        persistable(name, np.zeros(3, "int64"))
    exe, stop, program = fluid.Executor(), threading.Event(), main()
    io.save_persistables(exe, tmp_path)
    seen, failures = [], []

    def read():
        try:
            while not stop.is_set() or not seen:
                seen.append({int(value[0]) for value in io.load_program_state(tmp_path).values()})
        except Exception as error:
            failures.append(error)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for version in range(1, 30):
            fluid.set_program_state(program, {name: np.full(3, version) for name in "abcd"})
            io.save_persistables(exe, tmp_path)
    finally:
        stop.set()
        reader.join()
    assert not failures and all(len(versions) == 1 for versions in seen)


def test_warm_start_keeps_what_overlaps(tmp_path):
    shapes = {"taller": ((3, 2), (5, 2)), "narrower": ((70_000, 7), (70_001, 5)), "cube": ((2, 5, 3), (3, 4, 3))}
    old = {name: np.arange(np.prod(shape), dtype="float32").reshape(shape) for name, (shape, _) in shapes.items()}
    old.update(same=np.ones(2, "float32"), retyped=np.ones(2, "int64"), dropped=np.ones(2, "float32"))
    for name, value in old.items():
        persistable(name, value)
    exe = fluid.Executor()
    io.save_persistables(exe, tmp_path)
    with fluid.program_guard(fluid.Program()), fluid.scope_guard(fluid.Scope()):
        for name, (_, shape) in {**shapes, **dict.fromkeys(["same", "retyped", "new"], (0, 2))}.items():
            persistable(name, np.full(shape, -1, "float32"))
        with fluid.scope_guard(fluid.Scope()), pytest.raises(Error, match="run the startup program"):
            io.load_persistables(exe, tmp_path, strict=False)
        report = io.load_persistables(exe, tmp_path, strict=False)
        assert report == io.LoadReport(["same"], shapes, ["new"], ["retyped"], ["dropped"], {})
        for name, (before, after) in shapes.items():
            overlap, expected = tuple(map(slice, map(min, before, after))), np.full(after, -1, "float32")
            expected[overlap] = old[name][overlap]
            np.testing.assert_array_equal(array(name), expected)
        assert [array(name)[0] for name in ("same", "retyped", "new")] == [1, -1, -1]


@pytest.mark.parametrize(("way", "path"), [("persistables", ""), ("combined", "all"), ("pickles", "net")])
def test_program_state_goes_out_and_in(tmp_path, way, path):
    exe, _ = start()
    saved = values()
    WAYS[way][0](exe, tmp_path, None)
    (tmp_path / "notes.txt").write_text("not a tensor")
    state = fluid.load_program_state(tmp_path / path)
    assert {name: value.tobytes() for name, value in state.items()} == saved
    exe.run(feed=feed(1))
    later = values()
    with pytest.raises(Error, match=r"fc_1.w_0 is float64\[4, 1\] there"):
        fluid.set_program_state(main(), {**state, "fc_1.w_0": np.zeros((4, 1))})
    assert values() == later
    with pytest.warns(OarlockWarning, match="no persistable named extra"):
        fluid.set_program_state(main(), {**state, "extra": np.zeros(1)})
    assert values() == saved
    np.testing.assert_array_equal(io.get_parameter_value_by_name("fc_0.w_0", exe), state["fc_0.w_0"])


def test_pickles_are_pythons_own_and_name_old_numpy(tmp_path):
    start()
    fluid.save(main(), tmp_path / "net")
    content = (tmp_path / "net.pdparams").read_bytes()
    assert b"numpy._core" not in content
    found = pickle.loads(content)
    assert {name: value.tobytes() for name, value in found.items()} == {name: values()[name] for name in PARAMETERS}


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_pickles_of_arrays_are_read(tmp_path, protocol):
    arrays = {
        "f": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "big": np.arange(3, dtype=">i4"),
        "none": np.zeros(0),
    }
    (tmp_path / "net.pdparams").write_bytes(pickle.dumps(arrays, protocol))
    found = fluid.load_program_state(tmp_path / "net")
    assert {name: value.tolist() for name, value in found.items()} == {k: v.tolist() for k, v in arrays.items()}


def test_pickles_of_anything_else_are_refused(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for value in ({"w": Folder()}, {"w": np.array([None])}, {"w": [1]}, [1]):
        (tmp_path / "net.pdparams").write_bytes(pickle.dumps(value, 2))
        with pytest.raises(IoError, match="net.pdparams is not a pickled dict of arrays"):
            fluid.load_program_state(tmp_path / "net")
    assert not (tmp_path / "made").exists()


def test_an_inference_model_is_pruned_and_predicts_the_same(tmp_path):
    exe, prediction = start(dropout=True)
    ops = len(main().global_block().ops)
    assert io.save_inference_model(tmp_path, ["word"], [prediction], exe) == ["save_infer_model/scale_0.tmp_0"]
    assert len(main().global_block().ops) == ops
    assert sorted(os.listdir(tmp_path)) == ["__model__", *PARAMETERS, MANIFEST]
    assert b".py" not in (tmp_path / "__model__").read_bytes()
    (expected,) = exe.run(main().clone(for_test=True), feed(1), [prediction])
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, targets = io.load_inference_model(tmp_path, exe)
        assert feeds == ["word"]
        np.testing.assert_array_equal(exe.run(program, {"word": feed(1)["word"]}, targets)[0], expected)
