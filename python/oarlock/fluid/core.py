"""The low-level names that Fluid scripts take from `fluid.core`."""

from __future__ import annotations

import enum
import operator
from collections.abc import Mapping
from typing import Any

from oarlock import _core
from oarlock._core import LoDTensor, SelectedRows
from oarlock.errors import Error
from oarlock.fluid._predictor import (
    AnalysisPredictor,
    PaddleBuf,
    PaddleDType,
    PaddleTensor,
    ZeroCopyTensor,
    create_paddle_predictor,
)
from oarlock.fluid._predictor_config import AnalysisConfig
from oarlock.fluid._roles import op_proto_and_checker_maker

__all__ = [
    "AnalysisConfig",
    "AnalysisPredictor",
    "CPUPlace",
    "CUDAPlace",
    "EOFException",
    "EnforceNotMet",
    "LoDTensor",
    "PaddleBuf",
    "PaddleDType",
    "PaddleTensor",
    "Scope",
    "SelectedRows",
    "Tensor",
    "VarDesc",
    "ZeroCopyTensor",
    "create_paddle_predictor",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
    "op_proto_and_checker_maker",
]

Tensor = LoDTensor
EnforceNotMet = Error


class Scope(_core.Scope):
    """The variables that outlive a step. A trainer's scope also reaches those that its servers hold."""

    _remote: Mapping[str, Any] = {}

    def var(self, name: str) -> Any:
        return self._remote.get(name) or super().var(name)

    def find_var(self, name: str) -> Any:
        return self._remote.get(name) or super().find_var(name)


class EOFException(Exception):
    """A reader has no more data."""


class VarDesc:
    class VarType(enum.IntEnum):
        """Fluid's codes for element types and for kinds of variable."""

        BOOL = 0
        INT16 = 1
        INT32 = 2
        INT64 = 3
        FP16 = 4
        FP32 = 5
        FP64 = 6
        LOD_TENSOR = 7
        SELECTED_ROWS = 8
        FEED_MINIBATCH = 9
        FETCH_LIST = 10
        STEP_SCOPES = 11
        LOD_RANK_TABLE = 12
        LOD_TENSOR_ARRAY = 13
        PLACE_LIST = 14
        READER = 15
        RAW = 17
        TUPLE = 18
        UINT8 = 20
        INT8 = 21

        def __str__(self) -> str:
            return f"VarType.{self.name}"


class CPUPlace:
    def __repr__(self) -> str:
        return "CPUPlace"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace)

    def __hash__(self) -> int:
        return hash(CPUPlace)


class CUDAPlace:
    """A GPU. Making one starts the driver, and raises an Error that says what is missing if it cannot be used."""

    def __init__(self, device_id: int) -> None:
        self._id = operator.index(device_id)
        try:
            count = _core.count_gpus()
        except Error as error:
            raise Error(f"cannot use GPU {self._id}: {error}") from None
        if not 0 <= self._id < count:
            raise Error(f"cannot use GPU {self._id}: this process sees {count}, numbered from 0")

    def get_device_id(self) -> int:
        return self._id

    gpu_device_id = get_device_id

    def __repr__(self) -> str:
        return f"CUDAPlace({self._id})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CUDAPlace) and other._id == self._id

    def __hash__(self) -> int:
        return hash((CUDAPlace, self._id))


def is_compiled_with_cuda() -> bool:
    """Whether this build has the CUDA back end. It says nothing of a driver or a GPU, and touches neither."""
    return _core.has_gpu_backend()


def get_cuda_device_count() -> int:
    """0 if the back end, the driver or a GPU is missing."""
    try:
        return _core.count_gpus()
    except Error:
        return 0
