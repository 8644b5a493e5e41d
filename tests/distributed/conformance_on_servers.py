"""Runs conformance cases, each on two fresh servers. Arguments: training.py, a pattern of names, two endpoints."""

import importlib.util
import re
import subprocess
import sys

from oarlock import fluid

path, pattern, *endpoints = sys.argv[1:]
spec = importlib.util.spec_from_file_location("training", path)
training = importlib.util.module_from_spec(spec)
spec.loader.exec_module(training)


def on_servers(build):
    plan = build()
    fluid.DistributeTranspiler().transpile(0, pservers=",".join(endpoints), trainers=1)
    return plan


for name, build in [(name, build) for _, name, build in training.load_cases(training.HOME) if re.match(pattern, name)]:
    command = ["trainer", "--role=pserver", "--servers=2", "--trainers=1"]
    servers = [subprocess.Popen([*command, f"--endpoint={endpoint}"]) for endpoint in endpoints]
    problem = training.run_case(
        lambda build=build: on_servers(build), training.HOME / "expected" / f"{name}.npz", False
    )
    fluid.Executor().close()
    assert [server.wait() for server in servers] == [0, 0]
    print("FAILED" if problem else "passed", name, problem)
