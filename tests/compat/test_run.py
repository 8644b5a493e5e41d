"""`oarlock run`, and what `import paddle` gives under it."""

import functools
import hashlib
import http.server
import importlib.metadata
import sys
import threading
from pathlib import Path

import pytest

import oarlock
from oarlock._compat import download
from oarlock.errors import IoError


@pytest.fixture
def run(processes):
    def run_source(source, *arguments, **options):
        command = [Path(sys.executable).with_name("oarlock"), "run", processes.script(source), *arguments]
        return processes.run(command, aliases=False, **options)

    return run_source


def test_a_script_runs_as_under_python(run):
    process = run("import sys; print(__name__, sys.argv[1:]); sys.exit(9)", "--help", "-m", "a b", check=False)
    assert (process.status, process.output) == (9, "__main__ ['--help', '-m', 'a b']\n")


def test_children_get_the_same_python_paddle_and_hashes(run):
    source = """
        from time import clock
        import subprocess, sys, six, paddle
        print(sys.prefix, paddle.__version__, hash("id"), clock() > 0)
        if not sys.argv[1:]:
            subprocess.run(f"python {sys.argv[0]} child", shell=True, check=True)
        """
    parent, child = run(source, env={"PATH": "/usr/bin:/bin", "PYTHONHASHSEED": None}).output.splitlines()
    assert parent == child
    assert parent.startswith(f"{sys.prefix} 1.8.5 ")
    seeded = run(source, env={"PYTHONHASHSEED": "7"}).output.splitlines()
    assert seeded[0] == seeded[1] != parent


def test_the_users_path_and_sitecustomize_still_count(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("mine = 42")
    assert (
        run("import sitecustomize; print(sitecustomize.mine)", env={"PYTHONPATH": tmp_path / "site"}).output == "42\n"
    )


def test_every_alias_resolves(run):
    run("""
        import importlib, pickle, paddle, oarlock
        from oarlock._compat.aliases import ALIASES

        for path, target in ALIASES.items():
            module, is_object, name = target.partition(":")
            module = importlib.import_module(module)
            if is_object:
                assert eval(path) is (getattr(module, name) if name else module), path
            else:
                assert importlib.import_module(path) is eval(path) and dir(eval(path)), path
                exec(f"from {path} import *", {})

        from paddle.fluid.layers.nn import fc
        from paddle.fluid.param_attr import ParamAttr
        assert fc is oarlock.fluid.layers.fc
        assert type(pickle.loads(pickle.dumps(ParamAttr("w")))) is oarlock.fluid.ParamAttr
        assert not hasattr(oarlock.fluid, "incubate")
        """)


def test_a_missing_name_says_so(run):
    run("""
        import paddle.fluid as fluid

        for statement, name in {
            "import paddle.nn": "paddle.nn",
            "from paddle.fluid import dygraph": "paddle.fluid.dygraph",
            "from paddle.fluid.layers import yolo_box": "paddle.fluid.layers.yolo_box",
            "fluid.layers.yolo_box": "paddle.fluid.layers.yolo_box",
            "import paddle.fluid.incubate.fleet.collective": "paddle.fluid.incubate.fleet.collective",
        }.items():
            try:
                exec(statement)
            except (ImportError, AttributeError) as error:
                assert f"Oarlock does not provide {name};" in str(error), error
            else:
                raise AssertionError(statement)
        """)


def test_a_data_generator_imports_nothing_heavy(run):
    source = """
        import sys
        import paddle.fluid.incubate.data_generator as data_generator
        data_generator.MultiSlotDataGenerator
        print([name for name in ("numpy", "oarlock._core") if name in sys.modules])
        """
    assert run(source).output == "[]\n"


def test_importing_is_silent_and_lazy(processes):
    source = """
        import importlib.util, sys, threading
        import oarlock
        assert "oarlock._core" not in sys.modules
        for name in oarlock.__all__:
            getattr(oarlock, name)
        assert threading.active_count() == 1
        assert not importlib.util.find_spec("paddle")
        """
    assert processes.run([sys.executable, processes.script(source)], aliases=False).output == ""


def test_the_version_is_the_packages():
    assert oarlock.__version__ == importlib.metadata.version("oarlock")


def test_download_checks_and_keeps_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "rows").write_bytes(b"1 2 3")
    md5 = hashlib.md5(b"1 2 3").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows"
        try:
            with pytest.raises(IoError, match=f"has MD5 {md5}, not 0"):
                download.download(url, "ctr", "0")
            with pytest.raises(IoError, match="404"):
                download.download(url + "-missing", "ctr", md5)
            assert not list((tmp_path / "home/ctr").iterdir())
            path = download.download(url, "ctr", md5)
            (tmp_path / "rows").unlink()
            assert download.download(url, "ctr", md5) == path
        finally:
            server.shutdown()
    assert Path(path).read_bytes() == b"1 2 3"
