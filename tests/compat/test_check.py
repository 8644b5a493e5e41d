"""`oarlock check` on scripts and saved models."""

import pytest

from oarlock import fluid

SCRIPT = """\
import paddle
import paddle.fluid as fluid
from paddle.fluid import layers as L, dygraph
from paddle.fluid.layers import *
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from nets.tower import build
open("ran", "w")
optimizers = fluid.optimizer
x = L.conv3d(relu(fluid.data("x", [None, 4])), 2, 3)
y = pool3d(x)
z = fluid.layers.fc(y, 2, act="no_such", use_mkldnn=True)
optimizers.PipelineOptimizer(optimizers.SGD(0.1)).minimize(z)
fleet.main_program.global_block().append_op(type="tree_conv")
fluid.DatasetFactory().create_dataset().slots_shuffle(["a"])
paddle.dataset.mnist.train()
"""
NEEDS = """\
train.py:3: needs paddle.fluid.dygraph
train.py:9: needs paddle.fluid.layers.conv3d
train.py:10: needs paddle.fluid.layers.pool3d
train.py:11: needs the argument use_mkldnn of paddle.fluid.layers.fc
train.py:11: needs the op no_such
train.py:12: needs paddle.fluid.optimizer.PipelineOptimizer
train.py:13: needs the op tree_conv
train.py:14: needs the method slots_shuffle, if it is that of InMemoryDataset or QueueDataset
train.py:15: needs paddle.dataset.mnist
nets/tower.py:3: needs paddle.fluid.layers.conv3d
Oarlock lacks 9 things that it saw in 3 scripts.
"""


@pytest.fixture
def check(processes, tmp_path):
    def run(*paths, status):
        process = processes.start(["oarlock", "check", *paths], cwd=tmp_path)
        assert process.wait() == status, process.output
        return process.output

    return run


def test_a_script_and_its_modules_are_read_but_not_run(check, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.replace("\n", "\r\n"), "utf-8-sig")
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "tower.py").write_text("import paddle.fluid\nfrom . import other\npaddle.fluid.layers.conv3d")
    (tmp_path / "nets" / "other.py").write_text("import train\nthing.slots_shuffle()")
    assert check("train.py", status=1) == NEEDS
    assert not (tmp_path / "ran").exists()


def test_scripts_that_run_lack_nothing(check, pytestconfig):
    folders = [pytestconfig.rootpath / name for name in ("examples", "tests/compat/scripts", "tests/conformance")]
    assert "Oarlock lacks nothing" in check(*folders, status=0)


def test_a_model_names_its_lacking_ops_and_forms(check, tmp_path):
    out = fluid.layers.relu(fluid.layers.tanh(fluid.layers.tanh(fluid.data("x", [None, 4]))))
    fluid.io.save_inference_model(tmp_path / "saved", ["x"], [out], fluid.Executor(fluid.CPUPlace()))
    assert check("saved", status=0) == "Oarlock lacks nothing that it saw in 1 model.\n"

    first, second, last = fluid.default_main_program().global_block().ops[:3]
    first.desc.type = second.desc.type = "conv3d\x1b"
    last.desc.inputs = {**last.desc.inputs, "Side": ["x"]}
    (tmp_path / "program").write_bytes(fluid.default_main_program().desc.serialize_to_string())
    assert check("program", status=1).splitlines()[:2] == [
        "program (2 uses): needs the op conv3d\\x1b",
        "program (1 use): needs a form of the op relu: Oarlock's relu has no input 'Side'",
    ]


def test_real_models_lack_nothing(check, shared):
    models = [shared / "data" / "fluid-models" / name for name in ("blazeface", "rumor_lstm", "faster_rcnn_r50_1x")]
    assert "lacks nothing that it saw in 3 models" in check(*models, status=0)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("old.py", b"import paddle\nprint 'loss'\n", "old.py:2 is not Python 3"),
        ("deep.py", b"x = " + b"-" * 100000 + b"1", "deep.py cannot be parsed"),
        ("__model__", b"\xff\xff\xff", "__model__: these 3 bytes are not a Fluid program"),
        ("notes.txt", b"", "there is no script"),
    ],
    ids=["python 2", "nesting", "damaged", "neither"],
)
def test_what_cannot_be_read_is_named(check, tmp_path, name, content, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / name).write_bytes(content)
    assert message in check("folder", status=2)
