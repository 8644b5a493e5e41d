"""The real CUDA back end, as far as it goes on a machine without a GPU."""

import ctypes
import sys

import pytest

import devices

SCRIPT = """
    import pathlib
    from oarlock import _core, fluid

    def is_loaded():
        return "libcublas" in pathlib.Path("/proc/self/maps").read_text()

    assert fluid.is_compiled_with_cuda()
    assert fluid.Executor(fluid.CPUPlace()).run(fetch_list=[fluid.layers.ones([1], "float32")])[0] == 1
    assert not is_loaded()
    assert _core.ops_without_gpu_kernels() == []
    assert is_loaded()
    assert fluid.core.get_cuda_device_count() == 0
    fluid.CUDAPlace(0)
"""


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(not devices.CUDA.exists(), reason="`scripts/test gpu` builds the CUDA back end, if nvcc is there")
def test_it_has_every_kernel_and_says_what_is_missing(processes):
    environment = {"OARLOCK_GPU_LIBRARY": devices.CUDA, "CUDA_VISIBLE_DEVICES": ""}
    output = processes.run([sys.executable, processes.script(SCRIPT)], check=False, env=environment).output
    missing = "the NVIDIA driver" if has_driver() else "no NVIDIA driver is installed"
    assert f"Error: cannot use GPU 0: {missing}" in output
