import json
import subprocess
import sys

import numpy as np
import pytest

from oarlock import fluid


@pytest.fixture
def step():
    out = fluid.layers.tanh(fluid.layers.scale(fluid.layers.scale(fluid.data("x", [2]), 2), 3))
    return lambda: fluid.Executor(fluid.CPUPlace()).run(feed={"x": np.ones(2, "f")}, fetch_list=[out])


def events_in(path):
    return json.loads(path.read_text())["traceEvents"]


def test_the_table_and_the_trace_hold_the_ops_since_the_reset(step, tmp_path, capsys):
    step()
    with fluid.profiler.profiler("All", "calls", tmp_path / "trace"):
        step()
        fluid.profiler.reset_profiler()
        step()
    step()
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert rows == [["scale", "2"], ["tanh", "1"]]
    first, second, third = events_in(tmp_path / "trace")
    assert [first["name"], third["name"]] == ["scale", "tanh"]
    assert first["ts"] < second["ts"] < third["ts"] and first["dur"] > 0
    with fluid.profiler.profiler("CPU", profile_path=tmp_path / "trace"):
        pass
    assert events_in(tmp_path / "trace") == []


def test_a_cluster_run_shows_reading_computing_and_waiting(tmp_path):
    (tmp_path / "data").write_text("1 0.5\n" * 8)
    (tmp_path / "script.py").write_text("""
from oarlock import fleet, fluid
x = fluid.data("x", [-1, 1])
fleet.init(fleet.role_maker.PaddleCloudRoleMaker())
fleet.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(fluid.layers.mean(fluid.layers.fc(x, 1)))
fleet.init_worker()
exe = fluid.Executor(fluid.CPUPlace())
exe.run(fleet.startup_program)
dataset = fluid.DatasetFactory().create_dataset()
dataset.set_use_var([x])
dataset.set_filelist(["data"])
with fluid.profiler.profiler("CPU", profile_path="trace"):
    exe.train_from_dataset(fleet.main_program, dataset)
fleet.stop_worker()
""")
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=120)
    assert {event["cat"] for event in events_in(tmp_path / "trace")} == {"reading", "computing", "waiting on servers"}


def test_a_wrong_key_is_refused_before_the_work():
    with pytest.raises(ValueError, match="sorted_key must be one of"):
        fluid.profiler.profiler("CPU", "longest").__enter__()
