"""Layers that Fluid keeps under `contrib.layers`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock._tables import CountFilterEntry, ProbabilityEntry
from oarlock.fluid import _hash_tables, layers
from oarlock.fluid.contrib._stacked_rnns import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from oarlock.fluid.contrib._text import (
    fused_embedding_seq_pool,
    match_matrix_tensor,
    sequence_topk_avg_pooling,
    var_conv_2d,
)
from oarlock.fluid.contrib._trees import tdm_child, tdm_sampler
from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant, Uniform
from oarlock.fluid.layer_helper import LayerHelper

__all__ = [
    "BasicGRUUnit",
    "BasicLSTMUnit",
    "basic_gru",
    "basic_lstm",
    "tdm_child",
    "tdm_sampler",
    "ctr_metric_bundle",
    "partial_concat",
    "partial_sum",
    "shuffle_batch",
    "sparse_embedding",
    "fused_embedding_seq_pool",
    "match_matrix_tensor",
    "sequence_topk_avg_pooling",
    "var_conv_2d",
]


def sparse_embedding(
    input: Variable,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: CountFilterEntry | ProbabilityEntry | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    *,
    max_rows: int | None = None,
    ttl_steps: int | None = None,
    click: Variable | None = None,
) -> Variable:
    """A row of `size[1]` floats for each id, from a table that grows as ids come. All 64 bits of an id count.

    `size[0]` is only a hint. `entry` decides when a new id gets a row. Beyond `max_rows` the least recently used rows
    go, and so does one that `ttl_steps` steps have not used. Given the label as `click`, rows count their shows and
    clicks for `shrink`. With `is_test`, or in a program cloned for test, an unknown id gives zeros.
    """
    if entry is not None and not isinstance(entry, CountFilterEntry | ProbabilityEntry):
        raise TypeError(f"entry must be an oarlock.CountFilterEntry or ProbabilityEntry, not {entry!r}")
    rules = {} if entry is None else entry._rules()
    for name, limit in {"max_rows": max_rows, "ttl_steps": ttl_steps}.items():
        if limit is not None:
            if limit != int(limit) or limit < 1:
                raise ValueError(f"{name} must be a whole number from 1 up, or None, not {limit!r}")
            rules[name] = int(limit)
    if click is not None:
        rules["scored"] = True
    helper = LayerHelper("sparse_embedding")
    if helper.main_program.current_block_idx != 0:
        raise ValueError("a hash table cannot be looked up inside a loop or branch: look the ids up before it")
    table = _hash_tables.create_table(helper, param_attr, size, dtype, Uniform(-0.01, 0.01), rules)
    keep_axis = len(input.shape) < 2 or input.shape[-1] != 1
    return _hash_tables.look_up(helper, table, input, padding_idx, keep_axis, is_test, click)


def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Variable:
    """The rows in a new order in each run; all axes but the last make the rows. Calls with one seed shuffle alike.

    A variable as the seed is overwritten with the next.
    """
    helper = LayerHelper("shuffle_batch")
    if isinstance(seed, Variable):
        return helper._apply("shuffle_batch", {"X": x, "Seed": seed}, Out=None, ShuffleIdx=None, SeedOut=seed)
    attrs = {"startup_seed": helper.main_program.random_seed if seed is None else seed}
    return helper._apply("shuffle_batch", {"X": x}, attrs, Out=None, ShuffleIdx=None, SeedOut=None)


def _columns(input: Variable | Sequence[Variable], start: int, length: int) -> list[Variable]:
    pieces = []
    for matrix in [input] if isinstance(input, Variable) else input:
        width = matrix.shape[-1]
        first = start + width if start < 0 else start
        if len(matrix.shape) != 2 or not 0 <= first < width or first + length > width:
            raise ValueError(f"'{matrix.name}' {matrix.shape} is not a matrix with {length} columns from {start} on")
        pieces.append(matrix[:, first : width if length < 0 else first + length])
    return pieces


def partial_concat(input: Variable | Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """The same columns of each matrix, side by side."""
    return layers.concat(_columns(input, start_index, length), 1, LayerHelper("partial_concat").name)


def partial_sum(input: Variable | Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """The sum of the same columns of each matrix."""
    return LayerHelper("partial_sum")._apply("sum", {"X": _columns(input, start_index, length)})


def ctr_metric_bundle(input: Variable, label: Variable) -> tuple[Variable, ...]:
    """Running sums of the squared error, the absolute error, the prediction, its sigmoid, the label, and 1."""
    helper = LayerHelper("ctr_metric_bundle")
    totals = [helper.create_global_variable(persistable=True, dtype=input.dtype, shape=[1]) for _ in range(6)]
    totals[:2] = reversed(totals[:2])  # Scripts reset them by Fluid's generated names.
    error = input - label
    terms = [
        error * error,
        helper._apply("abs", {"X": error}),
        input,
        helper._apply("sigmoid", {"X": input}),
        label,
        layers.ones_like(label),
    ]
    for total, term in zip(totals, terms):
        helper.set_variable_initializer(total, Constant(0))
        total.stop_gradient = True
        layers.sums([total, layers.reduce_sum(term)], out=total)
    return tuple(totals)
