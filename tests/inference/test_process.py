"""The predictor as a guest in a process that forks, exits or runs for long, and as a C++ library."""

import os
import shutil
import signal
import sys
import textwrap
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from cluster import DEADLINE
from inference import models
from oarlock import fluid

ROOT = Path(__file__).resolve().parents[2]


def wide():
    """Large enough for the thread pool to share its work."""
    x = fluid.data("x", [None, 512])
    return [x], [fluid.layers.fc(fluid.layers.fc(x, 512, act="tanh"), 1)]


@pytest.fixture
def script(processes, tmp_path):
    """Writes a script that begins by loading a model."""

    def write(source, build=wide, rows=256):
        head = f"""
            import os, sys, threading, warnings
            import numpy as np
            from oarlock.fluid import core

            config = core.AnalysisConfig({str(models.export(tmp_path / "model", build))!r})
            config.set_cpu_math_library_num_threads(2)
            predictor = core.create_paddle_predictor(config)
            x = np.ones(({rows}, predictor.get_input_tensor_shape()["x"][1]), "float32")

            def predict():
                return predictor.run([core.PaddleTensor(x)])[0].as_ndarray().sum()

            def predict_on_daemon_threads(count):
                started = threading.Barrier(count + 1)

                def loop():
                    predict()
                    started.wait()
                    while True:
                        predict()

                for _ in range(count):
                    threading.Thread(target=loop, daemon=True).start()
                started.wait()
            """
        return processes.script(textwrap.dedent(head) + textwrap.dedent(source))

    return write


@pytest.mark.parametrize("times", [3, pytest.param(100, marks=pytest.mark.full)])
def test_a_process_exits_0_while_daemon_threads_predict(processes, script, times):
    path = script("predict_on_daemon_threads(4)")
    for _ in range(times):
        assert processes.run([sys.executable, path]).output == ""


def test_a_process_exits_0_while_daemon_threads_run_an_executor(processes, script):
    source = """
        from oarlock import fluid

        executor = fluid.Executor()
        program, _, targets = fluid.io.load_inference_model(config.model_dir(), executor)

        def predict():
            executor.run(program, {"x": x}, targets)

        predict_on_daemon_threads(4)
        """
    assert processes.run([sys.executable, script(source)]).output == ""


CALLING_BACK = {
    "py_func": """
        given = fluid.data("x", [None, 512])
        result = given.block.create_var(name="result", dtype="float32", shape=[-1, 512])
        fluid.layers.py_func(np.array, given, result)

        def predict():
            executor.run(feed={"x": x}, fetch_list=[result])
        """,
    "dataset": """
        given = fluid.data("x", [None, 1])
        mean = fluid.layers.reduce_mean(given)
        with open("samples.txt", "w") as file:
            file.write("1 0.5\\n" * 100_000)

        def predict():
            dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
            dataset.set_use_var([given])
            dataset.set_filelist(["samples.txt"])
            executor.infer_from_dataset(dataset=dataset, fetch_list=[mean], print_period=1_000_000)
        """,
}


@pytest.mark.parametrize("way", CALLING_BACK)
def test_a_process_exits_0_while_a_daemon_threads_program_calls_back_into_python(processes, script, way):
    source = f"""
        import time
        from oarlock import fluid

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        sys.modules["slow"] = SlowToGo()  # So the thread meets the shutdown.
        executor = fluid.Executor()
        {CALLING_BACK[way]}
        predict_on_daemon_threads(2)
        time.sleep(0.05)
        """
    assert processes.run([sys.executable, script(source)]).output == ""


def test_children_forked_while_other_threads_predict_can_predict(processes, script):
    source = """
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about forking a process that has threads.
        expected = predict()
        predict_on_daemon_threads(2)
        for _ in range(20):
            if (child := os.fork()) == 0:
                sys.exit(0 if predict() == expected else "the child's result differs")
            assert os.waitpid(child, 0)[1] == 0
        """
    assert processes.run([sys.executable, script(source)]).output == ""


@pytest.mark.parametrize("count", [30_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_memory_is_flat(processes, script, count):
    source = f"""
        def growth(count):
            before = int(open("/proc/self/statm").read().split()[1])
            for i in range(count):
                predictor.run([core.PaddleTensor(x[: 1 + i % len(x)])])
                if i % 100 == 0:
                    try:
                        predictor.run([core.PaddleTensor(x[:, 1:])])
                    except core.EnforceNotMet:
                        pass
            return (int(open("/proc/self/statm").read().split()[1]) - before) * os.sysconf("SC_PAGESIZE")

        growth(2000)
        print(growth({count}))
        """
    # The least that the heap can leak is 32 bytes a call.
    assert int(processes.run([sys.executable, script(source, models.regression, rows=7)]).output) < 256 << 10


@pytest.mark.full
@pytest.mark.parametrize("loading", [[], ["--lazy-apps"]], ids=["before the fork", "after the fork"])
def test_uwsgi_workers_exit_cleanly(processes, script, tmp_path, loading):
    application = """
        predict()  # So the thread pool runs already when the master forks.

        def application(environment, start_response):
            start_response("200 OK", [])
            return [f"{os.getpid()} {predict()}".encode()]
        """
    port = processes.port()
    options = "--master --processes 4 --threads 2 --max-requests 4 --min-worker-lifetime 0 --die-on-term --need-app"
    options += " --forkbomb-delay 0"  # Or it takes workers that end so often for a fault, and sleeps.
    command = [Path(sys.executable).with_name("uwsgi"), *options.split(), *loading, "--disable-logging"]
    command += ["--http-socket", f"127.0.0.1:{port}", "--wsgi-file", script(application), "--virtualenv", sys.prefix]
    server = processes.start(["sh", "-c", 'ulimit -c "$(ulimit -H -c)"; exec "$@"', "sh", *command])
    server.wait_for("spawned uWSGI worker 4")
    answers = set()
    while server.output.count("Respawned uWSGI worker") < 200:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=DEADLINE) as response:
            answers.add(tuple(response.read().split()))
    # Only so far: a worker that is still loading when SIGTERM comes misses it, whatever its application is.
    assert "NO MERCY" not in server.output
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
    assert len({pid for pid, _ in answers}) >= 200 and len({total for _, total in answers}) == 1
    for sign in ["DAMN", "killed by signal", "Segmentation", "terminate called", "Traceback"]:
        assert sign not in server.output
    assert not list(tmp_path.glob("core*"))


@pytest.mark.skipif(not (ROOT / "build/release/inference/liboarlock_predictor.so").exists(), reason="needs the build")
def test_the_cpp_example_builds_outside_the_tree_against_the_installed_package(processes, tmp_path):
    prefix, source = tmp_path / "prefix", shutil.copytree(ROOT / "examples" / "predictor", tmp_path / "example")
    processes.run(["cmake", "--install", ROOT / "build/release", "--component", "predictor", "--prefix", prefix])
    processes.run(["cmake", "-S", source, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"])
    processes.run(["cmake", "--build", "build"])
    libraries = processes.run(["ldd", "build/predict"]).output
    assert os.fspath(prefix) in libraries and "grpc" not in libraries and "python" not in libraries

    folder = models.export(tmp_path / "model", models.regression)
    (expected,) = models.executed(folder, {"x": np.arange(8, dtype="float32").reshape(2, 4)})
    lines = processes.run(["build/predict", folder, *range(8)]).output.splitlines()
    np.testing.assert_allclose([list(map(float, line.split()[1:])) for line in lines], [expected.ravel()] * 4, 1e-5)
    refused = processes.run(["build/predict", folder, 1, 2, 3], check=False)
    assert refused.status == 2 and "3 elements are not a multiple of 4" in refused.output
    assert processes.run(["build/predict", tmp_path, 1], check=False).status == 1
