"""Fluid's inference API, which `fluid.core` exports."""

from __future__ import annotations

import enum
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import Error
from oarlock.fluid._predictor_config import AnalysisConfig

Offsets = list[list[int]]


class PaddleDType(enum.Enum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    # Fluid's predictor lacks the rest.
    INT8 = 4
    INT16 = 5
    FLOAT16 = 6
    FLOAT64 = 7
    BOOL = 8
    STR = 9

    @classmethod
    def _of(cls, dtype: np.dtype) -> PaddleDType:
        name = "str" if dtype.kind in "USO" else dtype.name.replace("uint64", "int64")
        if name.upper() not in cls.__members__:
            raise Error(f"a tensor cannot hold elements of the type {dtype}")
        return cls[name.upper()]


def _offsets(lod: Sequence[Sequence[int]]) -> Offsets:
    return [np.asarray(level, "int64").tolist() for level in lod]


def _for_model(array: np.ndarray) -> Any:
    if array.dtype.kind not in "USO":
        return array
    items = ("" if item is None else item for item in array.ravel().tolist())
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


class PaddleBuf:
    """Elements without a shape: a number of bytes, an array, or a list, which becomes float32 as it does in Fluid."""

    def __init__(self, data: int | Sequence[float] | np.ndarray = 0) -> None:
        self.resize(data) if isinstance(data, int) else self.reset(data)

    def reset(self, data: Sequence[float] | np.ndarray) -> None:
        self._array = np.array(data, None if isinstance(data, np.ndarray) else "float32", order="C")
        self._untyped = False

    def resize(self, length: int) -> None:
        self._array, self._untyped = np.zeros(length, "uint8"), True

    def length(self) -> int:
        return self._array.nbytes

    def empty(self) -> bool:
        return self._array.size == 0

    def _as(self, dtype: str) -> np.ndarray:
        """Where Fluid would read the bytes as another type, this refuses."""
        if not self._untyped and PaddleDType._of(self._array.dtype).name != dtype.upper():
            raise Error(f"the data is {self._array.dtype}, and is used as {dtype}")
        return self._array.view(dtype) if self._untyped else self._array

    def tolist(self, dtype: str) -> list[Any]:
        return self._as(dtype).ravel().tolist()

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")


class PaddleTensor:
    """An input or output of `run`. Make it from an array, or set `data`, `shape` and `dtype` one by one."""

    def __init__(self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True) -> None:
        array = np.zeros(0, "float32") if data is None else np.array(data) if copy else np.asarray(data)
        self.name = name
        self.lod = _offsets(lod)
        self.shape = [] if data is None else list(array.shape)
        self.dtype = _COMMON_TYPES.get(array.dtype) or PaddleDType._of(array.dtype)
        self.data = PaddleBuf.__new__(PaddleBuf)
        self.data._array, self.data._untyped = array, False

    def as_ndarray(self) -> np.ndarray:
        array = self.data._array
        try:
            if _COMMON_TYPES.get(array.dtype) is not self.dtype:
                array = self.data._as(self.dtype.name.lower())
            return array if list(array.shape) == self.shape else _reshaped(array, self.shape)
        except Error as error:
            raise Error(f"the tensor '{self.name}' cannot be used: {error}") from None


# Asking NumPy for a type's name takes longer than a small model does.
_COMMON_TYPES = {np.dtype(name): PaddleDType[name.upper()] for name in ("float32", "int64", "int32")}


def _reshaped(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if min(shape, default=0) < 0 or math.prod(shape) != array.size:
        raise Error(f"it has {array.size} elements, which do not fill the shape {list(shape)}")
    return array.reshape(shape)


class _Staged(threading.local):
    """What one thread has put into a predictor's tensors, and its last results. Each entry is [data, offsets]."""

    def __init__(self) -> None:
        self.inputs: dict[str, list[Any]] = {}
        self.shapes: dict[str, list[int]] = {}
        self.outputs: dict[str, Sequence[Any]] = {}


class ZeroCopyTensor:
    """A predictor's input or output. Each thread sees its own value in it."""

    def __init__(self, staged: _Staged, name: str, dtype: str, is_input: bool) -> None:
        self._staged, self._name, self._dtype, self._is_input = staged, name, dtype, is_input

    def _input(self) -> list[Any]:
        if not self._is_input:
            raise Error(f"'{self._name}' is an output, and cannot be set")
        return self._staged.inputs.setdefault(self._name, [None, []])

    def _held(self) -> Sequence[Any]:
        return (self._staged.inputs if self._is_input else self._staged.outputs).get(self._name, (None, []))

    def name(self) -> str:
        return self._name

    def reshape(self, shape: Sequence[int]) -> None:
        """The shape for the next array, if that is flat."""
        self._input()
        self._staged.shapes[self._name] = list(shape)

    def copy_from_cpu(self, data: Any) -> None:
        held, array = self._input(), np.array(data)
        if self._staged.shapes and (shape := self._staged.shapes.pop(self._name, None)) and array.ndim == 1:
            try:
                array = _reshaped(array, shape)
            except Error as error:
                raise Error(f"the input '{self._name}' cannot be used: {error}") from None
        held[0] = array

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._input()[1] = _offsets(lod)

    def copy_to_cpu(self) -> np.ndarray:
        if (array := self._held()[0]) is None:
            first = "copy_from_cpu" if self._is_input else "zero_copy_run"
            raise Error(f"'{self._name}' has no value in this thread: call {first} first")
        return array.copy()

    def shape(self) -> list[int]:
        array = self._held()[0]
        return self._staged.shapes.get(self._name) or ([] if array is None else list(array.shape))

    def lod(self) -> Offsets:
        return _offsets(self._held()[1])

    def type(self) -> PaddleDType:
        array = self._held()[0]
        return PaddleDType._of(np.dtype(self._dtype) if array is None else array.dtype)


class AnalysisPredictor:
    """A loaded model. Threads may share it, and it works on both sides of a fork."""

    def __init__(self, config: AnalysisConfig) -> None:
        if not isinstance(config, AnalysisConfig):
            raise TypeError(f"expected an AnalysisConfig, but got {type(config).__name__}")
        self._attach(config._load())

    def _attach(self, model: Any) -> None:
        self._model, self._staged = model, _Staged()
        self._inputs = {name: ZeroCopyTensor(self._staged, name, dtype, True) for name, dtype, _ in model.inputs()}
        self._outputs = {name: ZeroCopyTensor(self._staged, name, dtype, False) for name, dtype, _ in model.outputs()}
        self._output_names = [name for name, _, _ in model.outputs()]

    def clone(self) -> AnalysisPredictor:
        """A predictor with tensors of its own, and the same weights."""
        other = AnalysisPredictor.__new__(AnalysisPredictor)
        other._attach(self._model)
        return other

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._output_names)

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {name: shape for name, _, shape in self._model.inputs()}

    def get_serialized_program(self) -> bytes:
        return self._model.program_bytes()

    def get_input_tensor(self, name: str) -> ZeroCopyTensor:
        if name not in self._inputs:
            raise Error(f"the model has no input {name!r}; it takes {self.get_input_names()}")
        return self._inputs[name]

    def get_output_tensor(self, name: str) -> ZeroCopyTensor:
        if name not in self._outputs:
            raise Error(f"the model has no output {name!r}; it gives {self._output_names}")
        return self._outputs[name]

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """Matches the inputs by name if all have one, and else by position."""
        if not isinstance(inputs, Sequence) or not all(isinstance(each, PaddleTensor) for each in inputs):
            raise TypeError("run takes a list of PaddleTensor")
        named = all(each.name for each in inputs)
        results = self._model.run(
            [
                (each.name if named else "", _for_model(each.as_ndarray()), each.lod and _offsets(each.lod))
                for each in inputs
            ]
        )
        return [PaddleTensor(array, name, lod, copy=False) for name, (array, lod) in zip(self._output_names, results)]

    def zero_copy_run(self) -> bool:
        """Runs on what this thread has put into the input tensors."""
        staged = self._staged
        staged.outputs = {}
        inputs = [(name, _for_model(data), lod) for name, (data, lod) in staged.inputs.items() if data is not None]
        staged.outputs = dict(zip(self._output_names, self._model.run(inputs)))
        return True


def create_paddle_predictor(config: AnalysisConfig) -> AnalysisPredictor:
    return AnalysisPredictor(config)
