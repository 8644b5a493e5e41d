"""The predictor under Fluid's names: its numbers, its checks of feeds, and the models that it refuses."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from inference import models
from oarlock import fluid
from oarlock.errors import Error, IoError
from oarlock.fluid.core import AnalysisConfig, PaddleBuf, PaddleDType, PaddleTensor, create_paddle_predictor

layers = fluid.layers
X = np.arange(8, dtype="float32").reshape(2, 4)


def load(*paths):
    return create_paddle_predictor(AnalysisConfig(*map(str, paths)))


def predict(predictor, *inputs):
    return predictor.run([PaddleTensor(each) for each in inputs])[0].as_ndarray()


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return models.export(tmp_path_factory.mktemp("clicks"), models.clicks)


@pytest.fixture
def regression(tmp_path):
    return models.export(tmp_path / "regression", models.regression)


def test_both_ways_to_run_give_the_executors_numbers(clicks):
    ids, offsets, dense = models.click_batch(0)
    expected = models.executed_clicks(clicks, ids, offsets, dense)
    predictor = load(clicks)
    assert predictor.get_input_tensor_shape() == {"ids": [-1, 1], "dense": [-1, 3]}
    by_position = [PaddleTensor(ids, lod=[offsets]), PaddleTensor(dense)]
    by_name = [PaddleTensor(dense, "dense"), PaddleTensor(ids, "ids", [offsets])]
    for outputs in map(predictor.run, [by_position, by_name]):
        np.testing.assert_equal([each.as_ndarray() for each in outputs], expected)
        assert [each.name for each in outputs] == predictor.get_output_names()
        assert [each.lod for each in outputs] == [[], [offsets.tolist()]]

    predictor.get_input_tensor("ids").set_lod([offsets])
    predictor.get_input_tensor("ids").copy_from_cpu(ids)
    predictor.get_input_tensor("dense").reshape(dense.shape)
    predictor.get_input_tensor("dense").copy_from_cpu(dense.ravel())
    outputs = list(map(predictor.get_output_tensor, predictor.get_output_names()))
    with pytest.raises(Error, match="call zero_copy_run first"):
        outputs[0].copy_to_cpu()
    predictor.zero_copy_run()
    np.testing.assert_equal([each.copy_to_cpu() for each in outputs], expected)
    assert (outputs[1].lod(), outputs[1].shape()) == ([offsets.tolist()], [len(ids), 4])
    with pytest.raises(Error, match="'ids' is missing"):
        predictor.clone().zero_copy_run()


def test_a_tensor_can_be_put_together_from_a_buffer(regression):
    tensor = PaddleTensor()
    tensor.name, tensor.shape, tensor.dtype = "x", [2, 4], PaddleDType.FLOAT32
    tensor.data = PaddleBuf(X.ravel().tolist())
    predictor = load(regression)
    assert predictor.run([tensor])[0].data.float_data() == models.executed(regression, {"x": X})[0].ravel().tolist()
    tensor.shape = [3, 4]
    with pytest.raises(Error, match=r"'x'.* 8 elements.*\[3, 4\]"):
        predictor.run([tensor])
    tensor.shape, tensor.dtype = [2, 4], PaddleDType.INT32
    with pytest.raises(Error, match="is float32, and is used as int32"):
        predictor.run([tensor])


def test_threads_share_a_predictor(clicks):
    predictor = load(clicks)
    batches = [models.click_batch(seed, 1 + seed % 40) for seed in range(200)]

    def run(batch):
        ids, offsets, dense = batch
        predictor.get_input_tensor("ids").copy_from_cpu(ids)
        predictor.get_input_tensor("ids").set_lod([offsets])
        predictor.get_input_tensor("dense").copy_from_cpu(dense)
        predictor.zero_copy_run()
        return predictor.get_output_tensor(predictor.get_output_names()[0]).copy_to_cpu()

    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_equal(list(pool.map(run, batches)), list(map(run, batches)))


IDS, DENSE = np.array([[1], [2], [3]]), np.ones((2, 3), "float32")
GOOD = {"ids": PaddleTensor(IDS, lod=[[0, 1, 3]]), "dense": PaddleTensor(DENSE)}
BAD_FEEDS = {
    "the input 'dense' is missing": {"dense": None},
    "no input 'extra\\x0a'; it takes 'ids', 'dense'": {"extra\n": PaddleTensor(DENSE)},
    "'dense' is float64[2, 3], but the model takes float32[-1, 3]": {"dense": PaddleTensor(DENSE.astype("d"))},
    "'dense' holds strings": {"dense": PaddleTensor(["a", "b"])},
    "'dense' is float32[2, 4], but the model takes float32[-1, 3]": {"dense": PaddleTensor(X)},
    "it has 3 axes, not 2": {"dense": PaddleTensor(DENSE[..., None])},
    "8 elements are not a multiple of 3": {"dense": PaddleTensor(X.ravel())},
    "it is empty": {"dense": PaddleTensor(DENSE[:0])},
    "add up to 2, but there are 3 rows": {"ids": PaddleTensor(IDS, lod=[[0, 1, 2]])},
    "must start at 0 and never fall": {"ids": PaddleTensor(IDS, lod=[[0, 4, 3]])},
    "2 levels of sequence offsets (LoD), not 1": {"ids": PaddleTensor(IDS, lod=[[0, 2], [0, 1, 3]])},
    "'ids' is int64[3, 1], but the model takes int64[-1, 1] with lod_level 1": {"ids": PaddleTensor(IDS)},
    "element 1 of the input 'ids' is the id 50, but the model takes ids from 0 to 49": {
        "ids": PaddleTensor(IDS * 25, lod=[[0, 1, 3]])
    },
    "is the id -1": {"ids": PaddleTensor(-IDS, lod=[[0, 1, 3]])},
    "'ids' is int64[3, 1] in 1 sequences, 'dense' is float32[2, 3]": {"ids": PaddleTensor(IDS, lod=[[0, 3]])},
}


@pytest.mark.parametrize("message", BAD_FEEDS)
def test_a_bad_feed_is_named_and_the_next_one_is_answered(clicks, message):
    def run(feed):
        given = {name: each for name, each in feed.items() if each}
        return predictor.run([PaddleTensor(each.as_ndarray(), name, each.lod) for name, each in given.items()])

    predictor = load(clicks)
    with pytest.raises(Error, match=re.escape(message)):
        run({**GOOD, **BAD_FEEDS[message]})
    np.testing.assert_equal(run(GOOD)[0].as_ndarray(), models.executed_clicks(clicks, IDS, [0, 1, 3], DENSE)[0])


def test_declared_sizes_of_layers_data_bind_only_where_the_ops_need_them(regression, tmp_path):
    predictor = load(regression)
    np.testing.assert_equal(predict(predictor, X.ravel()), predict(predictor, X))
    with pytest.raises(Error, match=re.escape("'x' is float32[2, 3], but the model takes float32[-1, 4]")):
        predict(predictor, DENSE)

    def model(head):
        image = layers.data("image", [3, 4, 4])
        return [image], [head(image)]

    image = np.ones((1, 3, 2, 8), "float32")
    any_size = load(models.export(tmp_path / "any", lambda: model(layers.relu)))
    assert predict(any_size, image).shape == image.shape
    with pytest.raises(Error, match="in more than one way"):
        predict(any_size, image.ravel())
    one_size = load(models.export(tmp_path / "one", lambda: model(lambda image: layers.fc(image, 5))))
    assert predict(one_size, image.ravel()).shape == (1, 5)


@pytest.mark.parametrize("names", [("__model__", "__params__"), ("a.pdmodel", "a.pdiparams"), ("model", "all")])
def test_combined_files_load_by_path_by_folder_and_from_memory(tmp_path, names):
    folder = models.export(tmp_path, models.regression, model_filename=names[0], params_filename=names[1])
    paths = [folder / name for name in names]
    expected = predict(load(*paths), X)
    np.testing.assert_equal(predict(load(folder), X), expected)
    program, params = (path.read_bytes() for path in paths)
    config = AnalysisConfig()
    config.set_model_buffer(program, len(program), params, len(params))
    np.testing.assert_equal(predict(create_paddle_predictor(config), X), expected)


def test_a_model_with_a_hash_table_gives_zeros_for_unknown_ids(tmp_path):
    ids = fluid.data("ids", [None, 1], "int64")
    rows = fluid.contrib.layers.sparse_embedding(ids, [10, 3])
    fluid.optimizer.Adam(0.1).minimize(layers.mean(rows))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    executor.run(feed={"ids": np.array([[-5], [1 << 60]])})
    fluid.io.save_inference_model(str(tmp_path), ["ids"], [rows], executor, params_filename="params")
    asked = np.array([[-5], [7], [1 << 60]])
    found = predict(load(tmp_path), asked)
    assert found[0].all() and not found[1].any() and found[2].all()


def test_every_cut_and_changed_byte_of_a_model_gives_an_error_or_a_model(regression):
    """Without the manifest, whose checksums would notice first."""
    (regression / "oarlock-manifest.json").unlink()
    refused = 0
    for file in [regression / "__model__", regression / "fc_1.b_0"]:
        whole = file.read_bytes()
        for at in range(0, len(whole), 1 + len(whole) // 300):
            for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]:
                file.write_bytes(damaged)
                try:
                    predict(load(regression), X)
                except Error:
                    refused += 1
        file.write_bytes(whole)
    assert refused > 300


def test_any_byte_but_0_in_a_stored_bool_is_true(tmp_path):
    def build():
        x, mask = fluid.data("x", [1], "float32"), layers.create_global_var([1], True, "bool", True, name="mask")
        return [x], [layers.cast(layers.logical_xor(x > 0, mask), "float32")]

    folder = models.export(tmp_path / "model", build)
    (folder / "oarlock-manifest.json").unlink()
    (folder / "mask").write_bytes((folder / "mask").read_bytes()[:-1] + b"\5")
    assert [predict(load(folder), np.float32([x])).tolist() for x in (-1, 1)] == [[1], [0]]


def test_damage_is_named(regression, tmp_path):
    with pytest.raises(IoError, match="does not exist"):
        load(tmp_path / "absent")
    with pytest.raises(IoError, match="holds no __model__"):
        load(tmp_path)
    shutil.copy(regression / "fc_0.w_0", regression / "fc_1.w_0")
    with pytest.raises(IoError, match=r"fc_1\.w_0 is damaged"):
        load(regression)
    (regression / "oarlock-manifest.json").unlink()
    with pytest.raises(IoError, match=re.escape("'fc_1.w_0' as float32[4, 16], but the model needs float32[16, 2]")):
        load(regression)
    (regression / "fc_0.b_0").unlink()
    with pytest.raises(IoError, match="lacks the weight 'fc_0.b_0'"):
        load(regression)


def test_a_hostile_program_is_refused(regression):
    (regression / "oarlock-manifest.json").unlink()
    whole = (regression / "__model__").read_bytes()

    def load_changed(change):
        program = fluid.Program.parse_from_string(whole)
        change(program.global_block())
        (regression / "__model__").write_bytes(program.desc.serialize_to_string())
        return load(regression)

    with pytest.raises(IoError, match="changes the weight 'fc_0.b_0'"):
        load_changed(lambda block: block.append_op("scale", {"X": "fc_0.b_0"}, {"Out": "fc_0.b_0"}))

    def fill_memory(block):
        output = block.ops[-1].input("X")[0]
        block.append_op("fill_constant", {}, {"Out": output}, {"shape": [1 << 20, 1 << 20], "dtype": 5})

    with pytest.raises(Error, match="out of memory"):
        predict(load_changed(fill_memory), X)

    shutil.copy(regression / "fc_0.w_0", regression.parent / "0.w_0")
    (regression / "__model__").write_bytes(whole.replace(b"fc_0.w_0", b"../0.w_0"))
    with pytest.raises(Error, match=r"\.\./0\.w_0"):
        load(regression)


def test_a_persistable_output_is_no_weight(tmp_path):
    def build():
        (x,), (y,) = models.regression()
        y.persistable = True
        fluid.global_scope().var(y.name).get_tensor().set(np.zeros((1, 2), "float32"), fluid.CPUPlace())
        return [x], [y]

    folder = models.export(tmp_path, build)
    np.testing.assert_equal(predict(load(folder), X), models.executed(folder, {"x": X})[0])
