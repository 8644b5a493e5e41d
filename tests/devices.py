"""Runs code that was written for the CPU on a GPU, or on the stand-in for one.

As a script, `devices.py SCRIPT ARGUMENT...` runs another so.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path
from unittest import mock

BUILD = Path(__file__).resolve().parent.parent / "build"
STAND_IN = BUILD / "release" / "tests" / "stand_in" / "libstand_in.so"
CUDA = BUILD / "cuda" / "framework" / "cuda" / "liboarlock_cuda.so"


def select(device):
    """Decides what stands behind `CUDAPlace`, here and in children."""
    if device == "stand-in":
        os.environ["OARLOCK_GPU_LIBRARY"] = str(STAND_IN)


def executors_on_gpu():
    """A context in which every new Executor is on GPU 0."""
    from oarlock import fluid

    make = fluid.Executor.__init__
    return mock.patch.object(fluid.Executor, "__init__", lambda self, place=None: make(self, fluid.CUDAPlace(0)))


class Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("kernels", "waits", "bytes_up", "bytes_down")]

    @classmethod
    def now(cls):
        """What the stand-in has been asked to do so far."""
        read = ctypes.CDLL(str(STAND_IN)).stand_in_counts
        read.restype = ctypes.POINTER(cls)
        return cls.from_buffer_copy(read().contents)

    def since(self, earlier):
        return Counts(*(getattr(self, name) - getattr(earlier, name) for name, _ in self._fields_))


if __name__ == "__main__":
    del sys.argv[0]
    with executors_on_gpu():
        runpy.run_path(sys.argv[0], run_name="__main__")
