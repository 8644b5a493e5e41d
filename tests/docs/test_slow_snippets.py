"""The snippets that need a compiler, or a package of the full suite."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from docs.manual import ROOT, Reader
from oarlock import _core, fluid

pytestmark = pytest.mark.full
BUILD = ROOT / "build/release"
needs_the_build = pytest.mark.skipif(not (BUILD / "build.ninja").exists(), reason="needs the build")


@pytest.fixture
def housing(processes, monkeypatch):
    """A reader of the serving manual who has saved its model, and the model's answer to a row."""
    monkeypatch.chdir(processes.folder)
    reader = Reader("docs/serving.md", processes)
    reader.python("save_inference_model")
    weights = np.array(fluid.global_scope().find_var("fc_0.w_0").get_tensor())
    return reader, lambda row: pytest.approx((row @ weights).item(), abs=1e-5)


def test_tritons_client(housing):
    reader, answer_to = housing
    reader.serve("oarlock serve")
    code = reader.take("tritonclient").code + "print(result.as_numpy(result.get_response().outputs[0].name).item())"
    assert float(reader.run(shlex.join(["python", "-c", code])).splitlines()[-1]) == answer_to(np.ones(4))


@needs_the_build
def test_the_cpp_predictor(housing):
    reader, answer_to = housing
    code = reader.take("oarlock::Predictor").code
    includes = "#include <oarlock/predictor.h>\n#include <iostream>\n"
    Path("main.cc").write_text(f"{includes}int main() {{\n{code}std::cout << price.at(0);\n}}\n")
    reader.processes.run(["cmake", "--install", BUILD, "--component", "predictor", "--prefix", "prefix"])
    library = next(Path("prefix").glob("lib*/liboarlock_predictor.so")).absolute()
    reader.processes.run(["c++", "-std=c++17", "-Iprefix/include", "main.cc", library, f"-Wl,-rpath,{library.parent}"])
    assert float(reader.run("./a.out")) == answer_to(np.array([0.1, 0.2, 0.3, 0.4]))


def link_module_with(source, in_place_of, module):
    """Builds the Python module by the build's own commands, with one source file changed and nothing else compiled."""
    units = json.loads((BUILD / "compile_commands.json").read_text())
    command = shlex.split(next(unit["command"] for unit in units if unit["file"].endswith(in_place_of)))
    old_object, new_object = command[command.index("-o") + 1], f"{source}.o"
    subprocess.run([*command[: command.index("-o")], "-o", new_object, "-c", source], cwd=BUILD, check=True)

    lines = subprocess.check_output(["ninja", "-t", "commands", "_core"], cwd=BUILD, text=True).splitlines()
    link = shlex.split(next(part for part in lines[-1].split("&&") if old_object in part))
    link[link.index(old_object)], link[link.index("-o") + 1] = new_object, str(module)
    subprocess.run([word for word in link if "--dependency-file" not in word], cwd=BUILD, check=True)


@needs_the_build
def test_an_op_is_added_by_changing_two_files(processes, tmp_path):
    reader = Reader("docs/architecture.md", processes)
    for folder in ("python/oarlock", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so", "*.npz", "*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    family, source = "operators/similarity.cc", tmp_path / "similarity.cc"
    ops, end, rest = (ROOT / family).read_text().rpartition("}  // namespace\n")
    source.write_text(ops + reader.take("struct RowDot").code + end + rest)
    link_module_with(source, family, tmp_path / "python/oarlock" / Path(_core.__file__).name)
    table = tmp_path / "tests/operators/tables/normalization.py"
    table.write_text(table.read_text().replace("OPS = [", f"OPS = [{reader.take('lambda X, Y').code},"))

    def python(*arguments):
        # Without -S, the editable install would import the checkout's package in place of the copy.
        path = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "python"), *site.getsitepackages()])}
        return processes.run([sys.executable, "-S", *arguments], env=path, aliases=False).output

    output = python("-m", "pytest", "-v", "tests/operators/test_ops.py", "-k", "row_dot or every")
    for check in ("values", "gradients", "errors"):
        assert f"test_{check}[row_dot-0" in output
    signature = "import inspect, oarlock; print(inspect.signature(oarlock.fluid.layers.row_dot))"
    assert python("-c", signature) == "(x, y, scale=1.0, name=None)\n"
