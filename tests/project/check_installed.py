"""Checks an installed wheel. Run it with that environment's Python, which need not be activated; it needs no pytest."""

import importlib.util
import json
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
# Each brings its own protobuf, gRPC, Abseil or OpenMP. Those that are installed are tried.
NEIGHBOURS = {
    "torch": "assert (torch.ones(300, 300) @ torch.ones(300, 300))[0, 0] == 300",
    "pyarrow": "import pyarrow.compute; assert pyarrow.compute.sum(pyarrow.array([1, 2])).as_py() == 3",
    "grpc": "import concurrent.futures as c; s = grpc.server(c.ThreadPoolExecutor(1)); "
    "s.add_insecure_port('127.0.0.1:0'); s.start(); s.stop(0).wait(60)",
}
OURS = """
ones = fluid.layers.ones([300, 300], "float32")
product = fluid.layers.matmul(ones, ones)
program = fluid.Program.parse_from_string(fluid.default_main_program().desc.serialize_to_string())
assert fluid.Executor().run(program, fetch_list=[product.name])[0][0, 0] == 300
"""


def run(program, *arguments):
    command = [BIN / program, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, f"{command} ended with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


def check_contents():
    package = Path(importlib.util.find_spec("oarlock").origin).parent
    assert package.is_relative_to(sys.prefix)
    assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "fluid/layers/_plain.pyi"))
    assert not importlib.util.find_spec("paddle")
    version = run("oarlock", "--version").split()[-1]
    assert version in run("trainer", "--version") and version in run("oarlock", "serve", "--version")


def check_neighbours():
    for name, use in NEIGHBOURS.items():
        if importlib.util.find_spec(name):
            imports = [f"import {name}", "from oarlock import fluid"]
            for order in imports, imports[::-1]:
                run("python", "-c", "\n".join([*order, use, OURS, use]))
            print(f"it works beside {name}")


def check_a_fluid_script():
    run("python", EXAMPLES / "ctr_dnn" / "make_data.py", "data", "--rows", 8000)
    run("oarlock", "launch", "--servers", 2, "--trainers", 2, EXAMPLES / "ctr_dnn" / "train.py", "data", "model")


def check_training_and_serving():
    run("python", EXAMPLES / "tutorial" / "make_clicks.py")
    run("oarlock", "train", "clicks.csv", "--output", "clicks", "--servers", 2, "--trainers", 2)
    Path(folder, "new.csv").write_text("site,device,price,tags\nshop,phone,2.5,sale\n")
    expected = float(run("oarlock", "predict", "clicks", "new.csv"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [BIN / "oarlock", "serve", "clicks", f"--port={port}"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("serving '" in line for line in server.stderr)
            body = json.dumps({"feed": [{"site": "shop", "device": "phone", "price": 2.5, "tags": "sale"}]}).encode()
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/clicks/prediction", body, timeout=60) as answer:
                [[served]] = json.load(answer)["result"]["probability"]
        finally:
            server.terminate()
    assert server.returncode == 0 and served > 0.5 and abs(served - expected) < 1e-5


with tempfile.TemporaryDirectory() as folder:
    check_contents()
    check_neighbours()
    check_a_fluid_script()
    check_training_and_serving()
print(f"the wheel works on Python {sys.version.split()[0]} with NumPy {numpy.__version__}")
