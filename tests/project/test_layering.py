"""Holds the code to the arrows of docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAY_INCLUDE = {
    "framework": [],
    "operators": ["framework"],
    "io": ["framework"],
    "inference": ["framework", "io"],
    "distributed": ["framework", "io"],
    "serving": ["framework", "io", "inference", "distributed"],
    "python": ["framework", "io", "inference", "distributed", "serving"],
}
# Where a library's headers may be included. Those that are slow to compile stay out of other folders' sight.
LIBRARIES = {
    r"grpc": r"(distributed|serving)/",
    r"nanobind/": r"python/",
    r"Eigen/|unsupported/|dnnl|oneapi/": r".*\.cc$",
    r"google/protobuf/|.*\.pb\.h$": r"(distributed|serving)/|.*\.cc$",
}
# A part of the package imports only those before it.
PYTHON_ORDER = [
    ["errors", "_core", "_notices", "_warnings", "_arguments"],
    ["_compat"],
    ["reader", "data_generator", "data", "_data"],
    ["fluid", "_tables"],
    ["fleet", "models"],
    ["_check", "_launch"],
    ["_train"],
    ["_cli"],
    ["__main__"],
]


@pytest.fixture(scope="module")
def includes():
    files = [
        file for folder in MAY_INCLUDE for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cc", ".cu")
    ]
    return {
        str(file.relative_to(ROOT)): re.findall(r'^#include [<"](.+)[>"]', file.read_text(), re.M) for file in files
    }


def folder_of(name):
    return name.partition("/")[0]


def test_every_folder_with_code_has_a_place():
    found = {folder_of(str(file.relative_to(ROOT))) for file in ROOT.glob("*/CMakeLists.txt")}
    assert found - {"tests", "benchmarks"} <= set(MAY_INCLUDE)


def test_a_folder_includes_only_those_below_it(includes):
    assert [
        (file, name)
        for file, names in includes.items()
        for name in names
        if folder_of(name) in (*MAY_INCLUDE, "tests")
        and folder_of(name) not in (folder_of(file), *MAY_INCLUDE[folder_of(file)])
    ] == []


def test_no_files_include_each_other_in_a_loop(includes):
    graphlib.TopologicalSorter(includes).prepare()


def test_heavy_libraries_stay_private(includes):
    assert [
        (file, name)
        for file, names in includes.items()
        for name in names
        for library, allowed in LIBRARIES.items()
        if re.match(library, name) and not re.match(allowed, file)
    ] == []


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = (alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}").split(".")
                if path[0] == "oarlock" and path[1:]:
                    yield path[1]


def test_a_part_of_the_package_imports_only_those_below_it():
    level = {part: number for number, parts in enumerate(PYTHON_ORDER) for part in parts}
    package = ROOT / "python" / "oarlock"
    assert [
        (str(file.relative_to(package)), part)
        for file in package.rglob("*.py")
        if file != package / "__init__.py"
        for part in imported_parts(file)
        if level.get(part, 0) > level[file.relative_to(package).parts[0].removesuffix(".py")]
    ] == []
