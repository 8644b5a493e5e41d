"""Arithmetic, comparisons and indexing on a Variable. Each appends ops to the variable's program."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from oarlock.fluid import unique_name
from oarlock.fluid._constants import FLOATS, constant_attributes
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid.core import VarDesc

if TYPE_CHECKING:
    from oarlock.fluid.framework import Block, Variable

_END = 2**31 - 1  # The largest bound that the slice op stores.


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
        items = item if isinstance(item, tuple) else (item,)
        if len(items) > len(self.shape):
            raise IndexError(f"'{self.name}' has {len(self.shape)} axes, but {len(items)} indices are given")
        attrs: dict[str, list[int]] = {"axes": [], "starts": [], "ends": [], "decrease_axis": []}
        for axis, (index, size) in enumerate(zip(items, self.shape)):
            if isinstance(index, numbers.Integral):
                start = int(index)
                if size >= 0 and not -size <= start < size:
                    raise IndexError(f"axis {axis} of '{self.name}' has size {size}, so there is no index {index}")
                end = start + 1 or _END
                attrs["decrease_axis"].append(axis)
            elif isinstance(index, slice) and _is_plain(index):
                if index.start is None and index.stop is None:
                    continue
                start, end = index.start or 0, _END if index.stop is None else min(index.stop, _END)
            else:
                raise TypeError(f"a variable is indexed by integers and slices of step 1, not by {index!r}")
            attrs["axes"].append(axis)
            attrs["starts"].append(int(start))
            attrs["ends"].append(int(end))
        return self._derive("slice", {"Input": self}, attrs, f"{self.name}_slice")

    def __iter__(self) -> Any:
        # Python would otherwise index a batch of unknown size for ever.
        if not self.shape or self.shape[0] < 0:
            raise TypeError(f"the variable '{self.name}' has no known length, so it cannot be iterated")
        return (self[row] for row in range(self.shape[0]))


def _is_plain(index: slice) -> bool:
    parts = (index.start, index.stop, index.step)
    return all(part is None or isinstance(part, numbers.Integral) for part in parts) and index.step in (None, 1)
