"""Views of a program's variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock.errors import Error
from oarlock.fluid import unique_name
from oarlock.fluid._dtypes import VarType, convert_dtype, convert_np_dtype_to_dtype_
from oarlock.fluid._variable_operators import VariableOperators

if TYPE_CHECKING:
    from oarlock.fluid._block import Block
    from oarlock.fluid._operator import Operator


def _checked_shape(shape: Sequence[int | None]) -> list[int]:
    sizes = [-1 if size is None else size for size in shape]
    if any(size != int(size) or size < -1 for size in sizes):
        raise ValueError(f"the shape {list(shape)} must be whole numbers, with -1 or None for an unknown size")
    return [int(size) for size in sizes]


class Variable(VariableOperators):
    """A named value of a program. Making one whose name exists gives another view of the same variable."""

    def __init__(
        self,
        block: Block,
        type: int = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: Any = None,
        lod_level: int | None = None,
        capacity: int | None = None,
        persistable: bool | None = None,
        error_clip: Any = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        belong_to_optimizer: bool = False,
    ) -> None:
        if error_clip is not None:
            raise Error("Oarlock has no error_clip; clip the parameters' gradients instead")
        name = unique_name.generate("_generated_var") if name is None else name
        given: dict[str, Any] = {
            "kind": int(type),
            "shape": None if shape is None else _checked_shape(shape),
            "dtype": None if dtype is None else int(convert_np_dtype_to_dtype_(dtype)),
            "lod_level": lod_level,
            "persistable": None if persistable is None else bool(persistable),
        }
        existing = block.desc.find_var(name)
        desc = existing or block.desc.declare(name)
        for field, value in given.items():
            if value is None:
                continue
            if existing is None:
                setattr(desc, field, value)
            elif getattr(desc, field) != value:
                raise ValueError(f"the variable '{name}' exists with the {field} {getattr(desc, field)}, not {value}")
        desc.stop_gradient = bool(stop_gradient)
        desc.need_check_feed |= bool(need_check_feed)
        self._attach(block, desc)
        self.is_data = is_data
        self.belong_to_optimizer = belong_to_optimizer

    def _attach(self, block: Block, desc: Any) -> None:
        self.block = block
        self.desc = desc
        self.op: Operator | None = None  # The last op that wrote it.
        block.vars[desc.name] = self
        block.program._changed()

    @classmethod
    def _view(cls, block: Block, desc: Any) -> Variable:
        variable = cls.__new__(cls)
        variable._attach(block, desc)
        variable.is_data = desc.need_check_feed
        variable.belong_to_optimizer = False
        return variable

    @property
    def name(self) -> str:
        return self.desc.name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.desc.shape)

    @property
    def dtype(self) -> VarType:
        return VarType(self.desc.dtype)

    @property
    def type(self) -> VarType:
        return VarType(self.desc.kind)

    @property
    def lod_level(self) -> int:
        return self.desc.lod_level

    @property
    def persistable(self) -> bool:
        return self.desc.persistable

    @persistable.setter
    def persistable(self, value: bool) -> None:
        self.desc.persistable = bool(value)
        self.block.program._changed()

    @property
    def stop_gradient(self) -> bool:
        return self.desc.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, value: bool) -> None:
        self.desc.stop_gradient = bool(value)

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        lod = f", lod_level={self.lod_level}" if self.lod_level else ""
        persistable = ", persistable" if self.persistable else ""
        return f"{type(self).__name__}({self.name}: {convert_dtype(self.dtype)}{list(self.shape)}{lod}{persistable})"

    def __repr__(self) -> str:
        return self.to_string()


class Parameter(Variable):
    """A persistable variable that optimizers update."""

    def __init__(
        self,
        block: Block,
        shape: Sequence[int],
        dtype: Any,
        type: int = VarType.LOD_TENSOR,
        *,
        trainable: bool = True,
        optimize_attr: dict[str, Any] | None = None,
        regularizer: Any = None,
        gradient_clip_attr: Any = None,
        do_model_average: bool | None = None,
        **options: Any,
    ) -> None:
        sized = shape[1:] if type == VarType.RAW else shape  # A hash table has no height.
        if not len(shape) or any(size is None or size < 0 for size in sized):
            raise ValueError(f"a parameter needs a known size on each axis, but has the shape {list(shape)}")
        super().__init__(block, type, shape=shape, dtype=dtype, **{**options, "persistable": True})
        self.trainable = trainable
        self.optimize_attr = optimize_attr or {"learning_rate": 1.0}
        self.regularizer = regularizer
        self.gradient_clip_attr = gradient_clip_attr
        self.do_model_average = do_model_average
        self.is_distributed = False
