"""An error names the op, its shapes and the user's line, and leaves the executor fit for use."""

import inspect

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error, OarlockWarning
from oarlock.fluid import layers


def here():
    return f'File "{__file__}", line {inspect.currentframe().f_back.f_lineno},'


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def message_of(action):
    with pytest.raises(fluid.core.EnforceNotMet) as caught:
        action()
    return str(caught.value)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def test_shapes_that_cannot_fit_are_refused_while_building():
    a, b = fluid.data("a", [None, 3]), fluid.data("b", [4, 2])
    message, line = message_of(lambda: layers.matmul(a, b)), here()
    for part in ("in the op matmul", "X = a", "[-1, 3]", "Y = b", "[4, 2]", line, "layers.matmul(a, b)"):
        assert part in message
    assert "layer_helper.py" not in message
    assert fluid.default_main_program().global_block().ops == []


@pytest.mark.parametrize("copy", ["original", "clone", "bytes", "replicas"])
def test_a_failure_while_running_points_at_the_line_that_made_the_op(copy):
    ids = fluid.data("ids", [None, 1], "int64")
    rows, line = layers.embedding(ids, [10, 2]), here()
    program = fluid.default_main_program()
    program = {
        "original": program,
        "clone": program.clone(for_test=True),
        "bytes": fluid.Program.parse_from_string(program.desc.serialize_to_string()),
        "replicas": fluid.CompiledProgram(program).with_data_parallel(places=fluid.cpu_places(2)),
    }[copy]
    executor = started()
    message = message_of(lambda: executor.run(program, {"ids": np.array([[1], [10]])}, [rows.name]))
    for part in ("10", "in the op lookup_table", "[10, 2]", line):
        assert part in message
    assert executor.run(program, {"ids": np.array([[1], [9]])}, [rows.name])[0].shape == (2, 2)


def test_the_callers_of_a_helper_are_shown_too():
    def tower(x):
        return x + fluid.data("other", [None, 2])

    total, line = tower(fluid.data("x", [None, 2])), here()
    message = message_of(lambda: started().run(feed={"x": zeros(3, 2), "other": zeros(4, 2)}, fetch_list=[total]))
    for part in ("elementwise_add", "[3, 2]", "[4, 2]"):
        assert part in message
    assert message.index(line) < message.index("in tower")


def test_gradient_ops_inherit_the_forward_ops_line():
    hidden, line = layers.tanh(layers.fc(fluid.data("x", [None, 2]), 2)), here()
    fluid.backward.append_backward(layers.mean(hidden))
    (op,) = (op for op in fluid.default_main_program().global_block().ops if op.type == "tanh_grad")
    assert line in op.attr("op_callstack")[0]


def test_a_failed_step_updates_nothing():
    ids = fluid.data("ids", [None, 1], "int64")
    fluid.optimizer.Adam(0.1).minimize(layers.mean(layers.fc(layers.embedding(ids, [10, 2]), 1)))
    executor = started()

    def state():
        kept = (each for each in fluid.default_main_program().list_vars() if each.persistable)
        return {each.name: np.array(fluid.global_scope().find_var(each.name).get_tensor()) for each in kept}

    before = state()
    assert "-1" in message_of(lambda: executor.run(feed={"ids": np.array([[-1]])}))
    np.testing.assert_equal(state(), before)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r"needs 'x', which is not fed \(the feeds are: none\)"),
        ({"x": zeros(2, 3, dtype="float64")}, r"feed 'x' is float64.*declared float32"),
        ({"x": zeros(2, 3, dtype="int64")}, r"feed 'x' is int64.*declared float32"),
        ({"x": zeros(2, 4)}, r"feed 'x' is .*\[2, 4\].*declared .*\[-1, 3\]"),
        ({"x": zeros(3)}, r"feed 'x' is .*\[3\].*declared"),
        ({"x": zeros(2, 3, 1)}, r"feed 'x' is .*\[2, 3, 1\].*declared"),
        ({"x": zeros(*[1] * 20)}, r"(?s)dimensions|axes.*feed 'x'"),
        ({"x": np.array([["a", "b", "c"]])}, r"(?s)cannot hold.*feed 'x'"),
        ({"x": np.array([[None] * 3])}, r"(?s)cannot hold.*feed 'x'"),
        ({"x": [[1, 2, 3], [4]]}, r"feed 'x' is not an array of numbers"),
        ({"x": None}, r"feed 'x'"),
        ({"x": fluid.LoDTensor()}, r"feed 'x'"),
    ],
)
def test_a_bad_feed_is_named(feed, message):
    doubled = fluid.data("x", [None, 3]) * 2
    executor = started()
    with pytest.raises(Error, match=message):
        executor.run(feed=feed, fetch_list=[doubled])
    assert executor.run(feed={"x": [[1, 2, 3]]}, fetch_list=[doubled])[0].tolist() == [[2, 4, 6]]


@pytest.mark.parametrize("value", [None, [[None]], [["1"]]])
def test_what_is_not_a_number_does_not_become_one(value):
    doubled = layers.data("x", [1]) * 2
    with pytest.raises(Error, match="feed 'x' is not an array of numbers"):
        started().run(feed={"x": value}, fetch_list=[doubled])


def test_fractions_are_not_cut_down_to_ids():
    ids = layers.assign(fluid.data("ids", [None], "int64"))
    executor = started()
    with pytest.raises(Error, match="feed 'ids' .*int64"):
        executor.run(feed={"ids": [1.5]}, fetch_list=[ids])
    assert executor.run(feed={"ids": [1, 2**63 - 1]}, fetch_list=[ids])[0].tolist() == [1, 2**63 - 1]


def test_a_misspelt_feed_is_pointed_out():
    doubled = fluid.data("dense_input", [None, 3]) * 2
    with pytest.warns(OarlockWarning, match="'dense' is not a variable") as caught:
        with pytest.raises(Error, match="needs 'dense_input'"):
            started().run(feed={"dense": zeros(1, 3)}, fetch_list=[doubled])
    assert caught[0].filename == __file__


def test_the_sizes_of_layers_data_do_not_bind_but_an_ops_error_names_the_feed():
    x = layers.data("x", [3])
    assert started().run(feed={"x": zeros(2, 5)}, fetch_list=[layers.relu(x)])[0].shape == (2, 5)
    out = layers.fc(x, 2)
    message = message_of(lambda: started().run(feed={"x": zeros(2, 5)}, fetch_list=[out]))
    assert "in the op dense_layer, as part of mul" in message and "The feed 'x' is" in message


def test_feeds_in_any_memory_layout_keep_their_values():
    same = layers.assign(fluid.data("x", [None, 3]))
    values = np.arange(18, dtype="float32").reshape(3, 6)
    executor = started()
    for fed in (values[:, ::2], values[::-1, :3], values.T, values[:, :3].astype(">f4"), values[:0, :3]):
        np.testing.assert_array_equal(executor.run(feed={"x": fed}, fetch_list=[same])[0], fed)


def test_sequence_lengths_are_checked():
    pooled = layers.sequence_pool(fluid.data("x", [None, 1], lod_level=1), "sum")
    executor = started()
    assert "The feed 'x'" in message_of(lambda: executor.run(feed={"x": zeros(3, 1)}, fetch_list=[pooled]))
    tensor = fluid.LoDTensor()
    tensor.set(zeros(3, 1), fluid.CPUPlace())
    tensor.set_lod([[0, 2, 9]])
    assert "in the feed 'x'" in message_of(lambda: executor.run(feed={"x": tensor}, fetch_list=[pooled]))


def test_one_variable_cannot_hold_two_outputs():
    block = fluid.default_main_program().global_block()
    both = block.create_var(name="both")
    with pytest.raises(Error, match="'both' cannot hold two outputs"):
        block.append_op("reshape2", {"X": fluid.data("x", [4, 2])}, {"Out": both, "XShape": both}, {"shape": [8]})


def test_other_slips_of_a_script():
    out = layers.fc(fluid.data("x", [None, 3]), 2)
    executor, feed = fluid.Executor(), {"x": zeros(1, 3)}
    assert "run the startup program" in message_of(lambda: executor.run(feed=feed, fetch_list=[out]))
    executor.run(fluid.default_startup_program())
    assert "cannot fetch 'nothing'" in message_of(lambda: executor.run(feed=feed, fetch_list=["nothing"]))
    with fluid.program_guard(fluid.Program()):
        assert "was it made in another" in message_of(lambda: layers.relu(out))
    executor.close()
    assert "closed" in message_of(lambda: executor.run(feed=feed, fetch_list=[out]))
