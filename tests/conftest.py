"""Options and fixtures that all tests share."""

import compileall
import contextlib
import functools
import os
import signal
import sys
from pathlib import Path

import pytest

import devices
from cluster import Cluster, Processes

ROOT = Path(__file__).resolve().parent.parent
# A job that the tests run inside must not become part of the jobs that they start.
CLUSTER_VARIABLES = (
    "TRAINING_ROLE",
    "POD_IP",
    "PADDLE_",
    "CPU_NUM",
    "FLAGS_",
    "SLURM",
    "OMPI_",
    "PMI_",
    "JOB_COMPLETION",
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests, which are marked `full`")
    parser.addoption(
        "--device",
        choices=["cpu", "stand-in", "cuda"],
        default="cpu",
        help="where the executors of the tests' own process run; tests/gpu needs one of the last two",
    )


def pytest_configure(config):
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for name in list(os.environ):
        if name.startswith(CLUSTER_VARIABLES):
            del os.environ[name]
    devices.select(config.getoption("--device"))
    # Tests start hundreds of interpreters. Under PYTHONDONTWRITEBYTECODE each would compile the package anew.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "python" / "oarlock", quiet=2)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin.
    # A shell's background job ignores SIGINT, and so would every child. A handler, unlike that, is reset by exec.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path, config):
    return (collection_path == ROOT / "tests" / "gpu" and config.getoption("--device") == "cpu") or None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if not item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=slow)


@pytest.fixture(autouse=True)
def fresh_fluid(monkeypatch):
    """Each test has its own default programs, global scope and name counters, and is part of no job."""
    fluid = sys.modules.get("oarlock.fluid")
    if fluid is None:
        yield
        return
    monkeypatch.setattr("oarlock.fluid._cluster.current", None)
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        scope = fluid.Scope()
        scope._set_progress(0, 0, 1)  # A seed, so that first values are the same in every run.
        with fluid.scope_guard(scope):
            yield


@pytest.fixture(autouse=True)
def chosen_device(request):
    """The tests of tests/gpu name their places themselves."""
    moved = request.config.getoption("--device") != "cpu" and request.path.parent.name != "gpu"
    with devices.executors_on_gpu() if moved else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and models that may stand beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the data in ../shared, which cannot be distributed")
    return folder


@pytest.fixture(scope="session")
def paddle_python():
    """The interpreter of a real PaddlePaddle 1.8.5. Start it with `aliases=False`."""
    if not os.environ.get("OARLOCK_TEST_PADDLE"):
        pytest.skip("set OARLOCK_TEST_PADDLE to the folder of an environment with PaddlePaddle 1.8.5")
    return Path(os.environ["OARLOCK_TEST_PADDLE"]) / "bin" / "python"


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def cluster(processes):
    """Starts a Cluster: `cluster(script, *arguments, servers=2, trainers=2)`."""
    return functools.partial(Cluster, processes)
