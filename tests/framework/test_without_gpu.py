"""Asking for a GPU where the back end is absent or broken. tests/gpu/ has the rest."""

import pytest

import click_logs
from oarlock import fluid
from oarlock.errors import Error

pytestmark = pytest.mark.skipif("config.getoption('--device') != 'cpu'", reason="a back end is loaded")


@pytest.fixture(autouse=True)
def library(monkeypatch, tmp_path):
    monkeypatch.setenv("OARLOCK_GPU_LIBRARY", str(tmp_path / "library.so"))
    return tmp_path / "library.so"


@pytest.mark.parametrize("ask", [lambda: fluid.CUDAPlace(0), fluid.cuda_places, lambda: fluid.ParallelExecutor(True)])
def test_a_build_without_cuda_says_so(ask):
    assert not fluid.is_compiled_with_cuda()
    assert fluid.core.get_cuda_device_count() == 0
    with pytest.raises(Error, match="cannot use GPU 0: this build of Oarlock has no CUDA back end.*OARLOCK_CUDA=ON"):
        ask()


def test_a_back_end_that_does_not_load_says_why(library):
    library.write_text("not a library")
    with pytest.raises(Error, match="the CUDA back end cannot be loaded: .*library.so"):
        fluid.CUDAPlace(0)


@pytest.mark.parametrize(("device", "error"), [("gpu", "no CUDA back end"), ("gpu:", "it must be cpu, gpu or gpu:N")])
def test_train_refuses_before_it_writes(tmp_path, device, error):
    rows = click_logs.write_csv(tmp_path / "rows.csv", 50)
    click_logs.oarlock("train", rows, "--output", tmp_path / "model", "--device", device, fails=error)
    assert not (tmp_path / "model").exists()
