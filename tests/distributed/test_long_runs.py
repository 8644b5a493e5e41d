"""What only shows in a long run or a large model: leaks, growth without end, and sizes past 32 bits."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from distributed.small_job import source

# Pauses twice, so that the test can look at the processes: when the table has filled, and much later.
ENDLESS = """
    ids = fluid.data("ids", [-1, 1], "int64")
    entry = oarlock.CountFilterEntry(2, max_candidates=8192)
    rows = fluid.contrib.layers.sparse_embedding(ids, [1, 8], param_attr="table", entry=entry, max_rows=8192)
    loss, optimizer = fluid.layers.mean(fluid.layers.fc(rows, 1)), fluid.optimizer.Adagrad(0.1)
    if sys.argv[1] == "cluster":
        executor = distribute(loss, optimizer)
    else:
        optimizer.minimize(loss)
        executor = fluid.Executor()
        executor.run(fluid.default_startup_program())
    manager = oarlock.CheckpointManager("root", keep=2, full_every=5)
    for step in range(600):
        new = np.arange(6000) + 6000 * step
        executor.run(feed={"ids": np.concatenate([new, new[:4000]])[:, None]})  # Two in three are admitted.
        if step < 400 and step % 8 == 0:  # Afterwards, the account of changes must not grow either.
            manager.save(executor, wait=False)
        if step < 400 and step % 40 == 0:
            manager.restore(executor)
        if step in (99, 599):
            manager.wait()
            input(f"paused with {len(oarlock.table('table'))} rows\\n")
"""


def holdings(process):
    """MiB of memory, threads and open files."""
    folder = Path(f"/proc/{process.pid}")
    kilobytes = int(re.search(r"RssAnon:\s+(\d+)", (folder / "status").read_text())[1])
    return kilobytes / 1024, *(len(list((folder / name).iterdir())) for name in ("task", "fd"))


@pytest.mark.parametrize("where", ["alone", pytest.param("cluster", marks=pytest.mark.full)])
def test_memory_levels_off_under_endless_new_ids_and_many_saves(cluster, processes, tmp_path, where):
    if where == "cluster":
        job = cluster(source(ENDLESS), where, trainers=1, native=True)
        watched = job.trainers + job.servers
    else:
        watched = [processes.start([sys.executable, processes.script(source(ENDLESS)), where])]
    found = []
    for _ in range(2):
        assert 8000 < int(watched[0].wait_for(r"paused with (\d+) rows")[1]) <= 8192
        found.append([holdings(process) for process in watched])
        watched[0].write_line()
    assert watched[0].wait() == 0
    print(found)
    # Two million ids were evicted meanwhile, and merely listing them would take 15 MiB. There were 37 saves.
    for (memory, threads, files), later in zip(*found):
        assert later[0] < memory + 7 and later[1] < threads + 10 and later[2] < files + 10
    assert len(list((tmp_path / "root").iterdir())) <= 6


HUGE = """
    rows, width = 1050, 1 << 20
    marked = np.array([[0], [511], [512], [1023], [1024], [rows - 1]])  # Around 2 and 4 GiB.
    zeros = fluid.ParamAttr("table", fluid.initializer.Constant(0))
    ids, weights = fluid.data("ids", [-1, 1], "int64"), fluid.data("weights", [-1, 1])
    found = fluid.layers.embedding(ids, [rows, width], is_sparse=True, param_attr=zeros)
    test_program = fluid.default_main_program().clone(for_test=True)
    loss = -fluid.layers.reduce_sum(fluid.layers.reduce_sum(found, 1, keep_dim=True) * weights)
    executor = distribute(loss, fluid.optimizer.SGD(1.0))
    feed = {"ids": marked, "weights": np.float32(marked + 1)}
    if sys.argv[1] == "save":
        executor.run(fleet.main_program, feed)
        fleet.save_persistables(executor, "saved")
    else:
        fleet.load_persistables(executor, "saved")
    assert (executor.run(test_program, feed, [found])[0] == marked + 1).all()
    print("peak", *(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.full
def test_a_table_past_4_gib_goes_from_two_servers_to_one_in_pieces(cluster, tmp_path):
    memory = int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    if min(memory, shutil.disk_usage(tmp_path).free) < 8 << 30:
        pytest.skip("needs 8 GiB of free memory, and of disk")
    try:
        for action, servers in (("save", 2), ("load", 1)):
            trainer = cluster(source(HUGE), action, servers=servers, trainers=1, native=True).wait().trainers[0]
            assert int(trainer.wait_for(r"VmHWM:\s+(\d+) kB")[1]) < 1 << 20
        assert json.loads((tmp_path / "saved/oarlock-manifest.json").read_text())["files"]["table"]["size"] > 1 << 32
    finally:
        shutil.rmtree(tmp_path / "saved", ignore_errors=True)
