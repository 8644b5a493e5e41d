"""The framework as a guest in the user's process: importing, forking, and threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oarlock import fluid


def test_importing_starts_no_thread_opens_nothing_and_prints_nothing(processes):
    source = """
        import os, signal
        import numpy  # Its BLAS has threads of its own.

        def state():
            handlers = [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn"))]
            return os.listdir("/proc/self/task"), os.listdir("/proc/self/fd"), handlers, dict(os.environ)

        before = state()
        import oarlock.fluid, oarlock.fleet, oarlock.models
        assert state() == before
        """
    assert processes.run([sys.executable, processes.script(source)], aliases=False).output == ""


def test_a_forked_child_trains_on_as_its_parent_does(processes):
    source = """
        import os, sys, warnings
        import numpy as np
        from oarlock import fluid

        warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about forking a process that has threads.
        loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 512]), 512, act="tanh"))
        fluid.optimizer.Adam(0.01).minimize(loss)
        executor = fluid.Executor()
        feed = {"x": np.random.default_rng(0).normal(size=(512, 512)).astype("float32")}

        def threads():
            return len(os.listdir("/proc/self/task"))

        def train():
            return [executor.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(2)]

        alone = threads()
        executor.run(fluid.default_startup_program())
        train()
        assert threads() > alone, "the work is too small for the thread pool"
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.write(writer, repr(train()).encode())
            sys.exit(0 if threads() > 1 else "the child has no pool of its own")
        assert os.waitpid(child, 0)[1] == 0
        assert os.read(reader, 1000).decode() == repr(train())
        """
    assert processes.run([sys.executable, processes.script(source)], env={"OARLOCK_THREADS": 3}).output == ""


def test_threads_may_share_an_executor_and_a_program():
    out = fluid.layers.fc(fluid.data("x", [None, 64]), 64, act="tanh")
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    inputs = [np.full((1 + seed % 50, 64), seed / 100, "float32") for seed in range(200)]

    def run(x):
        return executor.run(feed={"x": x}, fetch_list=[out])[0]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(run, inputs)), list(map(run, inputs)))
