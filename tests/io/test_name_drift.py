"""A network that is built a second time gets other generated names. It loads if it is the same network."""

import contextlib

import numpy as np
import pytest

import oarlock.fluid as fluid
from oarlock.errors import Error, OarlockWarning
from saving import array, build, feed, start, values

pytestmark = pytest.mark.filterwarnings("error")


@contextlib.contextmanager
def another_program(same_names=False):
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        with fluid.unique_name.guard() if same_names else contextlib.nullcontext():
            yield fluid.default_main_program()


def predict(exe, program, prediction):
    return exe.run(program.clone(for_test=True), feed(9), [prediction.name])[0]


@pytest.mark.parametrize("filename", [None, "all"])
def test_a_second_build_loads_with_one_warning(tmp_path, filename):
    exe, prediction = start(dropout=True)
    expected = predict(exe, fluid.default_main_program(), prediction)
    fluid.io.save_persistables(exe, tmp_path, filename=filename)
    with another_program() as program, fluid.scope_guard(fluid.Scope()):
        prediction, _ = build(optimizer=None, dropout=True)
        with pytest.warns(OarlockWarning) as caught:
            fluid.io.load_persistables(exe, tmp_path, filename=filename)
        np.testing.assert_array_equal(predict(exe, program, prediction), expected)
    (warning,) = caught
    assert "fc_2.w_0 <- fc_0.w_0" in str(warning.message) and "unique_name.guard" in str(warning.message)
    assert warning.filename == __file__


def test_optimizer_state_and_metrics_and_readers_follow(tmp_path):
    def network():
        feeds = [fluid.layers.data("id", [1], dtype="int64"), fluid.layers.data("label", [1], dtype="int64")]
        ids, label = fluid.layers.read_file(fluid.layers.create_py_reader_by_data(2, feeds))
        vectors = fluid.layers.embedding(ids, [9, 3], param_attr="table")
        scores = fluid.layers.fc(fluid.layers.fc(vectors, 3, name="slot_1"), 2, act="softmax")
        fluid.layers.auc(scores, label)
        fluid.optimizer.Adam().minimize(fluid.layers.mean(fluid.layers.cross_entropy(scores, label)))
        return fluid.io.get_program_persistable_vars(fluid.default_main_program())

    exe, first = fluid.Executor(), network()
    exe.run(fluid.default_startup_program())
    for index, each in enumerate(first):
        fluid.global_scope().var(each.name).get_tensor().set(np.full_like(array(each.name), index))
    fluid.io.save_persistables(exe, tmp_path)
    with another_program(), fluid.scope_guard(fluid.Scope()):
        second = network()
        with pytest.warns(OarlockWarning, match="table_moment1_1 <- table_moment1_0"):
            fluid.io.load_persistables(exe, tmp_path)
        assert [array(each.name).flat[0] for each in second] == list(range(len(first)))


def test_pickles_load_into_a_second_build(tmp_path):
    start()
    expected = array("fc_1.w_0")
    fluid.save(fluid.default_main_program(), tmp_path / "net")
    with another_program() as program:
        build()
        with pytest.warns(OarlockWarning, match="fc_3.w_0 <- fc_1.w_0"):
            fluid.load(program, tmp_path / "net")
    np.testing.assert_array_equal(array("fc_3.w_0"), expected)


def test_the_same_names_load_in_silence(tmp_path):
    exe, _ = start()
    saved = values()
    fluid.io.save_persistables(exe, tmp_path)
    with another_program(same_names=True), fluid.scope_guard(fluid.Scope()):
        build()
        fluid.io.load_persistables(exe, tmp_path)
        assert values() == saved


def refused(exe, folder, *phrases):
    exe.run(fluid.default_startup_program())
    before = values()
    with pytest.raises(Error) as caught:
        fluid.io.load_persistables(exe, folder)
    assert values() == before
    for phrase in ("nothing was loaded", *phrases):
        assert phrase in str(caught.value)


def towers_on_feeds(order):
    feeds = {name: fluid.data(name, [-1, 3]) for name in ("user", "item")}
    return [fluid.layers.fc(feeds[("user", "item")[side]], 2) for side in order]


def towers_on_halves(order):
    both = fluid.data("both", [-1, 6])
    return [fluid.layers.fc(fluid.layers.slice(both, [1], [3 * side], [3 * side + 3]), 2) for side in order]


@pytest.mark.parametrize("towers", [towers_on_feeds, towers_on_halves])
@pytest.mark.parametrize(("same_names", "phrase"), [(False, "Missing: fc_2.b_0"), (True, "crosswise")])
def test_swapped_towers_do_not_load_crosswise(tmp_path, towers, same_names, phrase):
    towers([0, 1])
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    fluid.io.save_persistables(exe, tmp_path)
    with another_program(same_names):
        towers([1, 0])
        refused(exe, tmp_path, phrase)


def test_one_tower_of_two_finds_its_own_weights(tmp_path):
    towers_on_feeds([0, 1])
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    fluid.io.save_persistables(exe, tmp_path)
    with another_program():
        towers_on_feeds([1])
        with pytest.warns(OarlockWarning, match="fc_2.w_0 <- fc_1.w_0"):
            fluid.io.load_persistables(exe, tmp_path)


def test_a_changed_network_is_refused(tmp_path):
    exe, _ = start()
    fluid.io.save_persistables(exe, tmp_path)
    with another_program():
        build(hidden=5, optimizer=None)
        refused(exe, tmp_path, "Missing: embedding_1.w_0, fc_2.b_0", "It holds: embedding_0.w_0", "network has changed")


def test_a_folder_without_fingerprints_is_refused(tmp_path):
    exe, _ = start()
    fluid.io.save_persistables(exe, tmp_path)
    (tmp_path / "oarlock-manifest.json").unlink()
    with another_program():
        build(optimizer=None)
        refused(exe, tmp_path, "'embedding_1.w_0' looks like 'embedding_0.w_0'", "no fingerprints", "unique_name.guard")


def test_a_folder_with_two_copies_is_refused(tmp_path):
    for _ in range(2):
        with another_program():
            fluid.io.save_params(start()[0], tmp_path)
    build(optimizer=None)
    refused(fluid.Executor(), tmp_path, "several like it")


def test_other_shapes_under_the_same_names_are_listed(tmp_path):
    exe, _ = start()
    fluid.io.save_persistables(exe, tmp_path)
    with another_program(same_names=True):
        build(vocabulary=30)
        refused(exe, tmp_path, "embedding_0.w_0 is float32[20, 8] there, and float32[30, 8]", "strict=False")
