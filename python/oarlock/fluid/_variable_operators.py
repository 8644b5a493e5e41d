"""Arithmetic, comparisons and indexing on a Variable. Each appends ops to the variable's program."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from oarlock.fluid import unique_name
from oarlock.fluid._constants import FLOATS, constant_attributes
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid._integers import place_bounds
from oarlock.fluid.core import VarDesc

if TYPE_CHECKING:
    from oarlock.fluid.framework import Block, Variable

_END = 2**31 - 1  # The largest bound that the slice op stores.
_WHOLE = (0, _END, 1, False)


class VariableOperators:
    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def shape(self) -> tuple[int, ...]: ...
        @property
        def dtype(self) -> VarDesc.VarType: ...

        block: Block

    # NumPy's scalars would otherwise treat a variable as a sequence, and never try the reflected operator.
    __array_ufunc__ = None

    def _derive(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any], prefix: str = "tmp") -> Variable:
        block = self.block.program.current_block()
        out = block.create_var(name=unique_name.generate(prefix), dtype=self.dtype)
        block.append_op(type=op, inputs=inputs, outputs={"Out": out}, attrs=attrs)
        return out

    def astype(self, dtype: Any) -> Variable:
        attrs = {"in_dtype": int(self.dtype), "out_dtype": int(convert_np_dtype_to_dtype_(dtype))}
        return self._derive("cast", {"X": self}, attrs)

    def _pair(self, op: str, other: Any, reflected: bool = False) -> Variable:
        if isinstance(other, numbers.Real):
            if self.dtype not in FLOATS and other != int(float(other)) and not isinstance(other, numbers.Integral):
                raise TypeError(f"'{self.name}' holds integers, but {other} is not one: cast the variable first")
            other = self._derive("fill_constant", {}, {"shape": [1], **constant_attributes(other, self.dtype)})
        elif not isinstance(other, VariableOperators):
            return NotImplemented
        elif other.dtype != self.dtype:
            other = other.astype(self.dtype)
        x, y = (other, self) if reflected else (self, other)
        # Two batches align at their first axis, whatever their ranks.
        axis = 0 if y.shape[:1] == (-1,) and len(x.shape) >= len(y.shape) else -1
        return self._derive(op, {"X": x, "Y": y}, {"axis": axis})

    def _scales_by(self, other: Any) -> bool:
        return isinstance(other, numbers.Real) and self.dtype in FLOATS

    def _scale(self, scale: float, bias: float = 0.0) -> Variable:
        return self._derive("scale", {"X": self}, {"scale": float(scale), "bias": float(bias)})

    def __neg__(self) -> Variable:
        return self._scale(-1)

    def __add__(self, other: Any) -> Variable:
        return self._scale(1, other) if self._scales_by(other) else self._pair("elementwise_add", other)

    def __sub__(self, other: Any) -> Variable:
        return self._scale(1, -other) if self._scales_by(other) else self._pair("elementwise_sub", other)

    def __rsub__(self, other: Any) -> Variable:
        return self._scale(-1, other) if self._scales_by(other) else self._pair("elementwise_sub", other, True)

    def __mul__(self, other: Any) -> Variable:
        return self._scale(other) if self._scales_by(other) else self._pair("elementwise_mul", other)

    def __truediv__(self, other: Any) -> Variable:
        return self._scale(1 / other) if self._scales_by(other) else self._pair("elementwise_div", other)

    def __rtruediv__(self, other: Any) -> Variable:
        return self._pair("elementwise_div", other, True)

    def __pow__(self, other: Any) -> Variable:
        return self._pair("elementwise_pow", other)

    def __rpow__(self, other: Any) -> Variable:
        return self._pair("elementwise_pow", other, True)

    def __floordiv__(self, other: Any) -> Variable:
        return self._pair("elementwise_floordiv", other)

    def __mod__(self, other: Any) -> Variable:
        return self._pair("elementwise_mod", other)

    def __lt__(self, other: Any) -> Variable:
        return self._pair("less_than", other)

    def __le__(self, other: Any) -> Variable:
        return self._pair("less_equal", other)

    def __gt__(self, other: Any) -> Variable:
        return self._pair("greater_than", other)

    def __ge__(self, other: Any) -> Variable:
        return self._pair("greater_equal", other)

    def __eq__(self, other: Any) -> Variable:  # type: ignore[override]
        return self._pair("equal", other)

    def __ne__(self, other: Any) -> Variable:  # type: ignore[override]
        return self._pair("not_equal", other)

    __radd__ = __add__
    __rmul__ = __mul__
    __hash__ = object.__hash__

    def __getitem__(self, item: Any) -> Variable:
        cuts = {axis: self._cut(axis, index) for axis, index in enumerate(self._one_index_an_axis(item))}
        cuts = {axis: cut for axis, cut in cuts.items() if cut is not _WHOLE}
        starts, ends, steps = ([cut[part] for cut in cuts.values()] for part in range(3))
        inputs, attrs = place_bounds(starts, ends, self._bound)
        attrs |= {"axes": list(cuts), "decrease_axis": [axis for axis, cut in cuts.items() if cut[3]]}
        if all(step == 1 for step in steps):
            return self._derive("slice", {"Input": self, **inputs}, attrs, f"{self.name}_slice")
        if inputs:
            raise TypeError("an index that holds a variable cannot also hold a step other than 1")
        return self._derive("strided_slice", {"Input": self}, {**attrs, "strides": steps}, f"{self.name}_slice")

    def _one_index_an_axis(self, item: Any) -> list[Any]:
        items = list(item) if isinstance(item, tuple) else [item]
        gap = next((at for at, each in enumerate(items) if each is Ellipsis), None)
        if gap is not None:
            items[gap : gap + 1] = [slice(None)] * (len(self.shape) - len(items) + 1)
        if len(items) > len(self.shape):
            raise IndexError(f"'{self.name}' has {len(self.shape)} axes, but {len(items)} indices are given")
        return items

    def _cut(self, axis: int, index: Any) -> tuple[Any, Any, int, bool]:
        """The start, end and step on one axis, and whether the axis goes."""
        size = self.shape[axis]
        if isinstance(index, numbers.Integral):
            if size >= 0 and not -size <= int(index) < size:
                raise IndexError(f"axis {axis} of '{self.name}' has size {size}, so there is no index {index}")
            return int(index), int(index) + 1 or _END, 1, True
        if isinstance(index, VariableOperators):
            return index, index + 1 + (index == -1).astype(index.dtype) * _END, 1, True
        if not isinstance(index, slice) or not _is_plain(index):
            raise TypeError(f"a variable is indexed by integers, integer variables and slices, not by {index!r}")
        step = 1 if index.step is None else int(index.step)
        if index.start is None and index.stop is None and step == 1:
            return _WHOLE
        start = (0 if step > 0 else _END) if index.start is None else index.start
        end = (_END if step > 0 else -_END) if index.stop is None else index.stop
        if isinstance(end, numbers.Integral):
            end = _END if step < 0 and end == -1 else min(int(end), _END)  # To the op, -1 would mean the front.
        return start, end, step, False

    def _bound(self, number: int) -> Variable:
        return self._derive("fill_constant", {}, {"shape": [1], **constant_attributes(number, "int32")}, "slice_bound")

    def __iter__(self) -> Any:
        # Python would otherwise index a batch of unknown size for ever.
        if not self.shape or self.shape[0] < 0:
            raise TypeError(f"the variable '{self.name}' has no known length, so it cannot be iterated")
        return (self[row] for row in range(self.shape[0]))


def _is_plain(index: slice) -> bool:
    bounds = all(isinstance(part, numbers.Integral | VariableOperators | None) for part in (index.start, index.stop))
    return bounds and isinstance(index.step, numbers.Integral | None)
