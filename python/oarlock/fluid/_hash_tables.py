"""The ops that make, look up and update a hash table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock import _core
from oarlock.errors import Error
from oarlock.fluid import unique_name
from oarlock.fluid._dtypes import VarType, convert_dtype
from oarlock.fluid._roles import OpRole
from oarlock.fluid.framework import Operator, Parameter, Program, Variable, default_startup_program
from oarlock.fluid.param_attr import ParamAttr

if TYPE_CHECKING:
    from oarlock.fluid.layer_helper import LayerHelper

# For each op that can give a row its first values: its kind in the hash_table op, and its two numbers.
_INITIALIZERS = {
    "fill_constant": (0, "value", "value"),
    "uniform_random": (1, "min", "max"),
    "gaussian_random": (2, "mean", "std"),
    "truncated_gaussian_random": (3, "mean", "std"),
}


def is_hash_table(variable: Variable) -> bool:
    return variable.type == VarType.RAW and len(variable.shape) == 2


def _describe_initializer(initializer: Any, shape: Sequence[int]) -> dict[str, Any]:
    scratch = Program()
    scratch.random_seed = default_startup_program().random_seed
    block = scratch.global_block()
    initializer(block.create_var(name="table", shape=shape, dtype="float32"), block)
    op = block.ops[-1]
    if op.type not in _INITIALIZERS:
        raise Error("a hash table takes a constant or random initializer; give it rows with oarlock.table(name).assign")
    kind, first, second = _INITIALIZERS[op.type]
    seed = op.attr("seed") if op.has_attr("seed") else scratch.random_seed
    return {"initializer": kind, "first": op.attr(first), "second": op.attr(second), "seed": seed}


def _startup_op(name: str) -> Operator | None:
    ops = default_startup_program().global_block().ops
    return next((op for op in ops if op.type == "hash_table" and op.output("Out") == [name]), None)


def create_table(
    helper: LayerHelper, param_attr: Any, size: Sequence[int], dtype: Any, initializer: Any, rules: dict[str, Any]
) -> Parameter:
    """`rules` are attributes of the hash_table op. Layers that share a table may repeat them, or leave them out."""
    if len(size) != 2 or size[1] < 1:
        raise ValueError(f"size must be [rows, width], not {size!r}")
    if convert_dtype(dtype) != "float32":
        raise ValueError(f"a hash table holds float32, not {convert_dtype(dtype)}")
    attr = ParamAttr._to_attr(param_attr)
    name = attr.name or unique_name.generate(f"{helper.name}.w")
    main, startup = helper.main_program.global_block(), helper.startup_program.global_block()
    shape = (-1, int(size[1]))
    for earlier in (block.var(name) for block in (main, startup) if block.has_var(name)):
        if not is_hash_table(earlier) or earlier.shape != shape:
            raise ValueError(f"a hash table of width {size[1]} cannot share its name with {earlier}")

    op = _startup_op(name)
    if op is None:
        first_values = _describe_initializer(attr.initializer or initializer, [max(1, size[0]), size[1]])
        table = startup.create_parameter(shape, "float32", VarType.RAW, name=name)
        op = startup.append_op("hash_table", None, {"Out": table}, {"width": shape[1], **first_values})
    defaults = {entry["name"]: entry["default"] for entry in _core.op_schema("hash_table")}
    for rule, value in rules.items():
        earlier_value = op.attr(rule)
        if earlier_value != defaults[rule] and abs(earlier_value - value) > 1e-7:  # It is stored as a float32.
            raise ValueError(f"the table '{name}' is shared, with the {rule} {earlier_value:g} and also {value:g}")
    for rule, value in rules.items():
        op._set_attr(rule, value)

    if isinstance(shared := main.vars.get(name), Parameter):
        return shared
    rate = {"learning_rate": attr.learning_rate}
    options = {"trainable": attr.trainable, "optimize_attr": rate, "regularizer": attr.regularizer}
    return main.create_parameter(
        shape, "float32", VarType.RAW, name=name, do_model_average=attr.do_model_average, **options
    )


def look_up(
    helper: LayerHelper,
    table: Parameter,
    ids: Variable,
    padding_idx: int | None,
    keep_axis: bool,
    is_test: bool = False,
    click: Variable | None = None,
) -> Variable:
    if padding_idx is not None and not -(2**63) <= padding_idx < 2**64:
        raise ValueError(f"padding_idx must fit in 64 bits, but is {padding_idx}")
    padding = [] if padding_idx is None else [padding_idx - 2**64 if padding_idx >= 2**63 else padding_idx]
    attrs = {"padding": padding, "keep_axis": keep_axis, "is_test": is_test}
    if click is not None:
        attrs["click"] = click.name  # Not an input, since inference must not need the label.
    return helper._apply("lookup_hash_table", {"W": table, "Ids": ids}, attrs)


class TableRows(Variable):
    """The rows of a table that a batch used. To regularizers and optimizers it stands in for the parameter."""

    def __init__(self, table: Parameter, gradient: Variable) -> None:
        block = table.block
        super().__init__(block, name=unique_name.generate(f"{table.name}@ROWS"))
        self.table = table
        self.trainable, self.regularizer, self.optimize_attr = True, table.regularizer, table.optimize_attr
        maker = _startup_op(table.name)
        if maker is None:
            raise Error(
                f"the startup program does not make the hash table '{table.name}': pass minimize the one that does"
            )
        self._maker = maker
        self._state: dict[str, float] = {}
        self._usage = self._count_usage() if maker.attr("scored") or maker.attr("min_count") > 1 else None
        self._parts = {slot: f"{self.name}@{slot}" for slot in ("Merged", "Gradient", "Before")}
        self._guard_names = [table, gradient]
        with block.program._optimized_guard(self._guard_names):
            self._read = block.append_op(
                "hash_table_read", {"W": table, "Grad": gradient}, {**self._parts, "Rows": self}
            )
        self.gradient = block.var(self._parts["Gradient"])

    def _count_usage(self) -> Variable | None:
        block, usage = self.block, None
        lookups = [op for op in block.ops if op.type == "lookup_hash_table" and op.input("W") == [self.table.name]]
        place = max(index for index, op in enumerate(block.ops) if op._role & OpRole.Backward) + 1
        with block.program._role_guard(OpRole.Backward):
            for lookup in (op for op in lookups if not op.attr("is_test")):
                click = None
                if lookup.has_attr("click"):
                    click = block.create_var(name=unique_name.generate(f"{self.table.name}@CLICK"))
                    types = {"in_dtype": block.var(lookup.attr("click")).dtype, "out_dtype": VarType.INT64}
                    block._insert_op(place, "cast", {"X": lookup.attr("click")}, {"Out": click}, types)
                    place += 1
                inputs = {"Ids": lookup.input("Ids"), "Click": click, "Earlier": usage}
                usage = block.create_var(name=unique_name.generate(f"{self.table.name}@USAGE"))
                block._insert_op(place, "hash_table_usage", inputs, {"Out": usage})
                place += 1
        return usage

    def add_accumulator(self, kind: str, first_value: float) -> Variable:
        """Puts one more accumulator beside each of the table's rows."""
        self._state[kind] = first_value
        rows = self.block.create_var(name=f"{self.name}@{kind}", shape=self.shape, dtype=self.dtype)
        self._read.desc.outputs = {**self._read.desc.outputs, "State": [*self._read.output("State"), rows.name]}
        self._read._set_attr("state", list(self._state))
        return rows

    def write_back(self, update: Operator) -> None:
        if not _core.op_is_rowwise(update.type):
            raise Error(
                f"{update.type} needs norms of whole parameters, so it cannot train the hash table '{self.table.name}'"
            )
        self._maker._set_attr("state", list(self._state))
        self._maker._set_attr("state_values", [float(value) for value in self._state.values()])
        inputs = {"W": self.table, "Merged": self._parts["Merged"], "Before": self._parts["Before"], "Rows": self}
        with self.block.program._optimized_guard(self._guard_names):
            self.block.append_op(
                "hash_table_write", {**inputs, "State": self._read.output("State"), "Usage": self._usage}
            )


def open_rows(param: Parameter, gradient: Variable) -> tuple[Any, Variable]:
    """What an optimizer is to update in place of the parameter, with its gradient."""
    if not is_hash_table(param):
        return param, gradient
    rows = TableRows(param, gradient)
    return rows, rows.gradient
