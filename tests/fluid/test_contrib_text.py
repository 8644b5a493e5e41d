"""The contrib layers that are made of others. The numbers were recorded on PaddlePaddle 1.8.5."""

import zlib

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid.contrib import layers as contrib


def first_values(parameter):
    return np.random.RandomState(zlib.crc32(parameter.name.encode())).uniform(-1, 1, parameter.shape).astype("float32")


def run(feed, results):
    """A parameter's values follow from its name, so the names are checked too."""
    program = fluid.default_main_program().clone(for_test=True)
    for parameter in program.all_parameters():
        fluid.global_scope().var(parameter.name).get_tensor().set(first_values(parameter))
    return fluid.Executor(fluid.CPUPlace()).run(program, feed, list(results))


def padded_batch(batch_first):
    random = np.random.RandomState(0)
    x, states = random.rand(2, 3, 2).astype("float32"), random.rand(4, 2, 1).astype("float32")
    feed = {"x": x if batch_first else x.swapaxes(0, 1).copy(), "lengths": np.array([3, 1]), "states": states}
    shapes = {"x": [-1, -1, 2], "lengths": [-1], "states": [4, -1, 1]}
    return feed, *(fluid.data(name, shapes[name], feed[name].dtype) for name in feed)


@pytest.mark.parametrize("batch_first", [True, False])
def test_two_layers_of_lstm_in_both_directions(batch_first):
    feed, x, lengths, states = padded_batch(batch_first)
    outputs, hidden, cells = run(feed, contrib.basic_lstm(x, states, states * 2, 1, 2, lengths, 0.5, True, batch_first))
    expected = [
        [[0.0475, 0.4716], [0.0486, 0.4712], [0.05, 0.4263]],
        [[0.5855, 0.4256], [0.5855, 0.87], [0.5855, 0.87]],
    ]
    np.testing.assert_allclose(outputs if batch_first else outputs.swapaxes(0, 1), expected, atol=1e-4)
    np.testing.assert_allclose(
        hidden[..., 0], [[0.241, 0.3963], [-0.1184, -0.067], [0.05, 0.5855], [0.4716, 0.4256]], atol=1e-4
    )
    np.testing.assert_allclose(
        cells[..., 0], [[0.4629, 1.2224], [-0.4069, -0.2065], [0.0842, 1.084], [1.4736, 1.6163]], atol=1e-4
    )


def test_two_layers_of_gru_in_both_directions():
    feed, x, lengths, states = padded_batch(True)
    outputs, hidden = run(feed, contrib.basic_gru(x, states, 1, 2, lengths, 0.5, True))
    np.testing.assert_allclose(outputs[1], [[-0.0425, 0.3665], [-0.0425, 0.435], [-0.0425, 0.435]], atol=1e-4)
    np.testing.assert_allclose(
        hidden[..., 0], [[0.3324, 0.7441], [0.6972, 0.5055], [-0.6644, -0.0851], [0.6993, 0.7329]], atol=1e-4
    )


def test_a_named_stack_learns_and_its_first_step_is_a_unit():
    x = fluid.data("x", [-1, 1, 2], "float32")
    outputs, *_ = contrib.basic_lstm(x, None, None, 3, param_attr="w", bias_attr="b")
    zeros = fluid.layers.zeros([4, 3], "float32")
    stepped, _ = contrib.BasicLSTMUnit("unit", 3, "w_fw_w_0", "b_fw_b_0")(x[:, 0], zeros, zeros)
    pairs = fluid.backward.append_backward(fluid.layers.mean(outputs))
    assert sorted(parameter.name for parameter, _ in pairs) == ["b_fw_b_0", "w_fw_w_0"]
    whole, one = run({"x": np.ones((4, 1, 2), "float32")}, [outputs, stepped])
    np.testing.assert_allclose(whole[:, 0], one, rtol=1e-6)


def test_a_pooled_embedding_joins_its_slots():
    pooled = contrib.fused_embedding_seq_pool(fluid.data("ids", [-1, 2, 1], "int64", 1), [5, 3], padding_idx=4)
    ids = fluid.create_lod_tensor(np.array([[[1], [4]], [[2], [0]], [[3], [3]]]), [[2, 1]], fluid.CPUPlace())
    table = first_values(fluid.default_main_program().global_block().var("fused_embedding_seq_pool_0.w_0"))
    expected = [[*(table[1] + table[2]), *table[0]], [*table[3], *table[3]]]
    np.testing.assert_allclose(run({"ids": ids}, [pooled])[0], expected, rtol=1e-6)
