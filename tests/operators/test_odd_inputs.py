"""What a row of a table cannot say: inputs that are no feeds, and gradient ops as Paddle writes them."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers as L


def append(op_type, inputs, attrs=None, output="Out"):
    block = fluid.default_main_program().global_block()
    result = block.create_var()
    block.append_op(op_type, inputs, {output: result}, attrs or {})
    return result


def run(result):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor.run(fetch_list=[result])[0]


def ones(*shape, dtype="float32"):
    return L.ones(shape, dtype)


def overlong(*shape, dtype="float32"):
    """One sequence of more rows than there are. It lies in the scope, where no check of feeds sees it."""
    block = fluid.default_main_program().global_block()
    variable = block.create_var(shape=shape, dtype=dtype, lod_level=1, persistable=True)
    tensor = fluid.global_scope().var(variable.name).get_tensor()
    tensor.set(np.ones(shape, dtype), fluid.CPUPlace())
    tensor.set_lod([[0, 10**6]])
    return variable


def hash_table():
    fluid.contrib.layers.sparse_embedding(ones(1, 1, dtype="int64"), [8, 3], param_attr="table")
    return fluid.default_main_program().global_block().var("table")


READERS_OF_OFFSETS = {
    "add_position_encoding": lambda: L.add_position_encoding(overlong(2, 4), 1.0, 1.0),
    "box_clip": lambda: L.box_clip(overlong(2, 4), ones(1, 3)),
    "cvm_backward": lambda: append(
        "cvm_backward", {"X": overlong(2, 3), "CVM": ones(1, 2), "Grad": ones(2, 3)}, {"use_cvm": True}
    ),
    "hash_table_usage": lambda: append("hash_table_usage", {"Ids": overlong(2, 1, dtype="int64")}),
    "multiclass_nms": lambda: L.multiclass_nms(overlong(2, 3, 4), ones(2, 3), 0.5, -1, -1),
    "roi_align": lambda: L.roi_align(ones(1, 1, 4, 4), overlong(2, 4)),
    "sequence_pool": lambda: L.sequence_pool(overlong(2, 4), "sum"),
}


@pytest.mark.parametrize("op_type", READERS_OF_OFFSETS)
def test_offsets_beyond_the_rows_are_refused(op_type):
    with pytest.raises(Error, match=f"(?s)add up to 1000000, but there are 2 rows.*{op_type}"):
        run(READERS_OF_OFFSETS[op_type]())


@pytest.mark.parametrize("op_type", ["assign", "isfinite", "scale", "sum"])
def test_a_hash_table_has_no_elements_to_compute_with(op_type):
    with pytest.raises(Error, match="stands where a tensor or sparse rows are needed"):
        run(append(op_type, {"X": hash_table()}))


def test_the_gradient_of_a_hash_table_cannot_update_a_dense_parameter():
    rows = append("lookup_hash_table_backward", {"Ids": L.fill_constant([1, 1], "int64", 10**6), "Grad": ones(1, 3)})
    parameter = L.create_parameter([4, 3], "float32")
    inputs = {"Param": parameter, "Grad": rows, "LearningRate": ones(1)}
    fluid.default_main_program().global_block().append_op("sgd", inputs, {"ParamOut": parameter})
    with pytest.raises(Error, match="the row 1000000 at position 0 is outside"):
        run(parameter)


@pytest.mark.parametrize("op_type", ["stack", "multiplex"])
def test_a_gradient_op_may_name_only_the_gradients_of_a_list(op_type):
    block = fluid.default_main_program().global_block()
    arriving, gradients = L.assign(np.array([[1], [2]], "float32")), [block.create_var(), block.create_var()]
    if op_type == "stack":
        inputs, expected = {"Y@GRAD": arriving}, [[1], [2]]
    else:
        inputs, expected = {"Out@GRAD": arriving, "Ids": L.assign(np.array([[1], [0]]))}, [[[0], [2]], [[1], [0]]]
    block.append_op(f"{op_type}_grad", inputs, {"X@GRAD": gradients})
    np.testing.assert_array_equal(fluid.Executor().run(fetch_list=gradients), expected)


def test_adaptive_maxima_use_the_op_that_paddle_runs_rightly():
    images = L.assign(np.array([[[[1, 5, 2, 0, 3, 4]]]], "float32"))
    results = fluid.Executor().run(fetch_list=L.adaptive_pool2d(images, [1, 2], require_index=True))
    np.testing.assert_array_equal(results, [[[[[5, 4]]]], [[[[1, 5]]]]])
    assert fluid.default_main_program().global_block().ops[-1].type == "max_pool2d_with_index"
    with pytest.raises(ValueError, match="needs the pool_type 'max'"):
        L.adaptive_pool2d(images, [1, 2], "avg", require_index=True)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("int32", [-1, 300, *[-(2**31)] * 3]), ("int64", [-1, 300, *[-(2**63)] * 3]), ("uint8", [255, 44, 0, 0, 0])],
)
def test_a_cast_of_floats_that_do_not_fit_is_the_same_on_every_device(dtype, expected):
    result = fluid.layers.cast(fluid.data("x", [5], "float32"), dtype)
    feed = {"x": np.float32([-1.5, 300, 1e30, -np.inf, np.nan])}
    assert fluid.Executor().run(feed=feed, fetch_list=[result])[0].tolist() == expected
