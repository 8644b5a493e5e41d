"""Runs the commands and the code that the manual shows. A new snippet must be run here, or be listed in NOT_RUN."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest

import oarlock
from docs.manual import PAGES, Reader, is_shown, snippets
from oarlock import fluid

# For each page, some text of the snippets that are left out, and why.
NOT_RUN = {
    "README.md": {
        "scripts/demo": "they build everything, and the second is the test command itself",
        "cmake -S": "it builds everything anew",
    },
    "docs/architecture.md": {"row_dot": "test_slow_snippets.py runs them"},
    "docs/benchmarks.md": {"benchmarks/": "they measure, for minutes"},
    "docs/gpu.md": {"--device gpu": "it needs a GPU", "CUDAPlace": "it needs a GPU", "gpu-bundle": "it needs a GPU"},
    "docs/launching.md": {"mpirun": "it needs MPI and four hosts; tests/launch runs the first line"},
    "docs/serving.md": {
        "tritonclient": "test_slow_snippets.py runs it",
        "oarlock::Predictor": "test_slow_snippets.py runs it",
    },
}
READINGS = {}

FLUID_SCRIPT = """
import numpy as np
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

fleet.init(PaddleCloudRoleMaker())
loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 2], "float32"), 1))
fleet.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(loss)
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    exe = fluid.Executor(fluid.CPUPlace())
    fleet.init_worker()
    exe.run(fleet.startup_program)
    exe.run(fleet.main_program, {"x": np.ones((3, 2), "float32")})
    print(f"trained as one of {fleet.worker_num()}")
    fleet.stop_worker()
"""


def reading(page):
    return lambda function: READINGS.setdefault(page, function)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_does_what_it_says(page, processes, monkeypatch, capsys):
    monkeypatch.chdir(processes.folder)
    reader = Reader(page, processes)
    if page in READINGS:
        READINGS[page](reader, lambda: capsys.readouterr().out)
    excuses = NOT_RUN.get(page, {})
    assert [code for code, _ in reader.unread if not any(text in code for text in excuses)] == []


def test_no_excuse_outlives_its_snippet():
    stale = [
        (page, text)
        for page, excuses in NOT_RUN.items()
        for text in excuses
        if not any(text in code for code, _ in snippets(page))
    ]
    assert stale == []


def test_shown_output_is_compared():
    assert is_shown("rows: 20\n...\nAUC 0.80 (...)\n", "rows: 20\none\ntwo\nAUC 0.81 (3 s)\n")
    for other in ["rows: 21\nAUC 0.80 ()", "rows: 20\nAUC 0.70 ()", "rows: 20\nAUC 0.80 ()\nwarning"]:
        assert not is_shown("rows: 20\n...\nAUC 0.80 (...)\n", other)


def started():
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    return exe


def value_of(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def counting_job():
    """A program whose weight falls by 1 in each step, and a dataset of three steps."""
    x = fluid.data("x", [None, 1], "float32")
    weight = fluid.ParamAttr("weight", fluid.initializer.Constant(0))
    fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(fluid.layers.fc(x, 1, param_attr=weight)))
    Path("ones.txt").write_text("1 1\n" * 3)
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var([x])
    dataset.set_batch_size(1)
    dataset.set_filelist(["ones.txt"])
    program = fluid.default_main_program()
    return {"oarlock": oarlock, "fluid": fluid, "exe": started(), "program": program, "dataset": dataset}


def another_program():
    return fluid.program_guard(fluid.Program(), fluid.Program())


@reading("README.md")
def readme(reader, printed):
    reader.run("python examples/tutorial/make_clicks.py && head -500 held_out.csv | tee clicks.csv > new.csv")
    Path("train.py").write_text(FLUID_SCRIPT)
    output = reader.shell("oarlock train")
    assert len(re.findall(r"^0\.\d+$", output, re.MULTILINE)) == 499
    assert re.findall(r"trained as one of (\d)", output) == ["1", "2", "2"]


@reading("docs/tutorial.md")
def tutorial(reader, printed):
    reader.shell("make_clicks.py")
    reader.shell("--output clicks\n")
    reader.shell("oarlock predict")
    server = reader.serve("oarlock serve")
    reader.shell("/clicks/prediction")
    reader.shell("--passes 2")
    server.wait_for("version 2")

    fluid.default_startup_program().random_seed = 1
    reader.python("sparse_embedding")
    losses = [float(each) for each in re.findall(r"loss: \[(.*)\]", printed())]
    assert len(losses) == 4 and losses[-1] < 0.48  # Without the features it would be about 0.54.
    reader.start(f"oarlock serve own/model --port {reader.port('own')}").wait_for("serving '")


@reading("docs/train.md")
def train(reader, printed):
    loss = reader.python("models.deepfm")["loss"]
    exe, feed = started(), {"ids": np.arange(52).reshape(2, 26), "click": np.float32([[0], [1]])}
    first, second = (exe.run(feed=feed, fetch_list=[loss])[0] for _ in range(2))
    assert second < first


@reading("docs/fluid.md")
def moving_from_fluid(reader, printed):
    gate = reader.python("def gate")["gate"]
    out = gate(fluid.data("x", [None, 2]), fluid.initializer.Constant(0))
    fluid.optimizer.SGD(1.0).minimize(fluid.layers.reduce_sum(out))
    exe = started()
    exe.run(feed={"x": np.float32([[4, -8]])})
    np.testing.assert_allclose(value_of("gate_0.w_0"), [-1, 2], rtol=1e-6)

    Path("train.py").write_text("import paddle.fluid as fluid\nfrom nets import tower\nfluid.layers.conv3d(tower.x)\n")
    Path("nets").mkdir()
    Path("nets/tower.py").write_text("import paddle.fluid as fluid\n\n\nx = 0\nfluid.layers.fc(x, 1, use_mkldnn=1)\n")
    with another_program():
        out = fluid.layers.softmax(fluid.data("image", [None, 1, 4, 4]))
        for _ in range(2):
            out = fluid.layers.conv2d(out, 1, 1, param_attr="a", bias_attr=False)
        fluid.io.save_inference_model("made", ["image"], [out], started())
    Path("saved_model").mkdir()
    Path("saved_model/__model__").write_bytes(Path("made/__model__").read_bytes().replace(b"\6conv2d", b"\6conv3d"))
    reader.shell("oarlock check", status=1)


@reading("docs/data.md")
def data(reader, printed):
    Path("clicks.csv.gz").write_bytes(gzip.compress(b"site,device,price,click\na,b,0,1\n"))
    with another_program():
        reader.python("Delimited(")
    assert printed() == "step 1  price: [0.]\n"

    job = counting_job()
    reader.python("manager.restore", **job)
    started()
    oarlock.CheckpointManager("checkpoints").restore(job["exe"])
    assert value_of("weight") == -30

    Path("generator.py").write_text(reader.take("MultiSlotDataGenerator").code)
    assert reader.run("echo 1 17 4 | python generator.py") == "2 17 4 1 1\n"


@reading("docs/tables.md")
def tables(reader, printed):
    reader.python("sparse_embedding")
    started()
    table = reader.python("table.assign", pretrained=np.ones((2, 16), "float32"))["table"]
    assert len(table) == 2 and table.lookup([7, 8, -1]).sum(1).tolist() == [16, 0, 16]
    assert "7" in printed()


@reading("docs/control-flow.md")
def control_flow(reader, printed):
    names = reader.python("while_loop")
    before = float(re.search(r"\[(-?[\d.e-]+)\]", printed())[1])
    (after,) = names["executor"].run(feed={"x": np.ones((2, 3), "float32"), "n": [4]}, fetch_list=[names["loss"]])
    assert after < before - 0.001


@reading("docs/checkpoints.md")
def checkpoints(reader, printed):
    job = counting_job()
    exe, startup_program = job["exe"], fluid.default_startup_program()

    def train_one_epoch():
        exe.train_from_dataset(dataset=job["dataset"])

    names = reader.python("manager.wait()", **job, startup_program=startup_program, train_one_epoch=train_one_epoch)
    started()
    assert names["manager"].restore(exe) == {"epoch": 10} and value_of("weight") == -30
    assert len(list(Path("checkpoints").glob("checkpoint-*"))) == 3

    fluid.io.save_vars(exe, "old_model", vars=[job["program"].global_block().var("weight")])
    report = reader.python("strict=False")["report"]
    assert list(report.loaded) == ["weight"] and "fc_0.b_0" in report.missing and value_of("weight") == -30


@reading("docs/clusters.md")
def clusters(reader, printed):
    prelude = """
files = ["part-0", "part-1"]

def build_network_and_dataset():
    x = fluid.data("x", [None, 1], "float32")
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var([x])
    dataset.set_batch_size(1)
    weight = fluid.ParamAttr("weight", fluid.initializer.Constant(0))
    return fluid.layers.mean(fluid.layers.fc(x, 1, param_attr=weight)), dataset
"""
    for name in ("part-0", "part-1"):
        Path(name).write_text("1 1\n" * 5)
    Path("train.py").write_text(prelude + reader.take("fleet.init_server").code)
    reader.run("oarlock launch --servers 2 --trainers 2 train.py")
    np.testing.assert_allclose(fluid.load_program_state("model")["weight"], [[-5e-3]], rtol=1e-3)

    reader.shell("no_python")
    reader.run("oarlock checkpoint verify job/model")


@reading("docs/launching.md")
def launching(reader, printed):
    Path("train.py").write_text(FLUID_SCRIPT)
    reader.shell("launch_ps")
    assert "trained as one of 2" in Path("logs/workerlog.1").read_text()


@reading("docs/operations.md")
def operations(reader, printed):
    reader.run("python examples/ctr_dnn/make_data.py data --rows 500")
    assert "test AUC after pass 2" in reader.shell("--mode async")


@reading("docs/serving.md")
def serving(reader, printed):
    reader.python("save_inference_model")
    weights = value_of("fc_0.w_0")
    reader.serve("oarlock serve")
    (answer,) = json.loads(reader.shell("curl"))["result"].values()
    np.testing.assert_allclose(answer, [[0.1, 0.2, 0.3, 0.4]] @ weights, atol=1e-5)
    price = reader.python("create_paddle_predictor")["price"]
    np.testing.assert_allclose(price, [weights.sum(0)], atol=1e-5)


@reading("docs/benchmarks.md")
def benchmarks(reader, printed):
    reader.python("profiler", **counting_job())
    assert "sgd" in printed() and "sgd" in json.dumps(json.loads(Path("trace.json").read_text()))
