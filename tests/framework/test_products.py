"""The dense product and the one that skips zeros, at sizes that leave ragged edges."""

import os
import subprocess
import sys

import numpy as np
import pytest

from oarlock import fluid

SIZES = [
    (1, 1, 1),
    (3, 700, 205),
    (7, 300, 2),
    (13, 2, 41),
    (9, 520, 700),
    (64, 64, 112),
    (130, 203, 273),
    (1100, 70, 127),
    (113, 1000, 145),
]


def operands(m, k, n, sparse):
    random = np.random.default_rng(m)
    pair = [random.standard_normal(shape, "f") for shape in ((m, k), (k, n))]
    if sparse is not None:
        pair[sparse] *= random.random(pair[sparse].shape) < 0.1
    return pair


def multiply(x, y, transpose_x=False, transpose_y=False):
    feed = {"x": x.T.copy() if transpose_x else x, "y": y.T.copy() if transpose_y else y}
    with fluid.program_guard(fluid.Program()):
        out = fluid.layers.matmul(*(fluid.data(name, feed[name].shape) for name in "xy"), transpose_x, transpose_y)
        return fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[out])[0]


@pytest.mark.parametrize("sparse", [None, 0, 1])
@pytest.mark.parametrize("size", SIZES)
def test_values_in_every_layout(size, sparse):
    x, y = operands(*size, sparse)
    for layout in np.ndindex(2, 2):
        np.testing.assert_allclose(multiply(x, y, *map(bool, layout)), x.astype("d") @ y, atol=3e-4)


def test_a_nan_is_not_taken_for_zero():
    x, y = operands(130, 203, 273, 0)
    x[5, 70] = x[9, 202] = np.nan
    for transposed in (False, True):
        assert np.flatnonzero(np.isnan(multiply(x, y, transposed)).all(axis=1)).tolist() == [5, 9]


def test_a_row_gives_the_same_bits_alone_as_in_a_batch():
    x, y = operands(1100, 203, 273, 0)
    np.testing.assert_array_equal(multiply(x[7:8], y), multiply(x, y)[7:8])


def both_kinds():
    return b"".join(multiply(*operands(1100, 303, 273, sparse)).tobytes() for sparse in (None, 0))


def test_bits_depend_neither_on_threads_nor_on_the_vector_width():
    def run(**environment):
        command = [sys.executable, __file__]
        return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, check=True).stdout

    expected = both_kinds()
    assert run(OARLOCK_THREADS="1", OARLOCK_AVX512="0") == expected
    assert run(OARLOCK_THREADS="3") == expected


if __name__ == "__main__":
    sys.stdout.buffer.write(both_kinds())
