"""What a sample costs a server: bytes in both directions, processor time and memory.

One `trainer --role=pserver` serves this process, which trains on the ids of real or made-up rows in Criteo's format.
Bytes are the server's own counters, without the headers of HTTP/2 and TCP. Time is that of all its threads, in user
and kernel mode.
"""

import argparse
import gzip
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from oarlock import fleet, fluid
from oarlock._launch.local import reserve_port

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "ctr_dnn"))
import criteo  # noqa: E402

PROGRAMS = Path(sys.executable).parent
WIDTH = 10
# The layers above the table. With none, nearly all of the cost is the table's.
MODELS = {"table": (), "hash_table": (), "ctr_dnn": (400, 400, 400)}
WARM_UP_STEPS = 10


def read_batches(folder: Path, batch: int, most: int) -> list[dict[str, np.ndarray]]:
    files = sorted(folder.glob("[!._]*"))
    lines = (line for path in files for line in (gzip.open if path.suffix == ".gz" else open)(path, "rt"))
    rows = [criteo.features(line) for line in itertools.islice(lines, batch * most)]
    if len(rows) < batch:
        sys.exit(f"{folder} holds {len(rows)} rows, fewer than one batch")
    ids, labels = np.int64([row[1] for row in rows]), np.int64([[row[2]] for row in rows])
    return [
        {"ids": ids[at : at + batch], "label": labels[at : at + batch]} for at in range(0, len(rows) - batch + 1, batch)
    ]


def build_loss(model: str) -> fluid.Variable:
    ids, label = fluid.data("ids", [-1, criteo.SLOTS], "int64"), fluid.data("label", [-1, 1], "int64")
    if model == "hash_table":
        x = fluid.contrib.layers.sparse_embedding(fluid.layers.reshape(ids, [-1, 1]), [0, WIDTH])
    else:
        x = fluid.embedding(ids, [criteo.TABLE_ROWS, WIDTH], is_sparse=True)
    x = fluid.layers.reshape(x, [-1, criteo.SLOTS * WIDTH])
    for size in MODELS[model]:
        x = fluid.layers.fc(x, size, act="relu")
    return fluid.layers.mean(fluid.layers.cross_entropy(fluid.layers.fc(x, 2, act="softmax"), label))


def counters(endpoint: str, pid: int) -> dict[str, float]:
    text = subprocess.check_output([PROGRAMS / "oarlock", "status", "--prometheus", endpoint], text=True)
    samples = (line.removeprefix("oarlock_").split() for line in text.splitlines() if not line.startswith("#"))
    stat = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return {
        **{name: float(value) for name, value in samples},
        "cpu_seconds": (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK"),
        "resident_bytes": int(stat[21]) * os.sysconf("SC_PAGE_SIZE"),
    }


def measure(model: str, batches: list[dict[str, np.ndarray]], steps: int) -> str:
    with reserve_port("127.0.0.1") as holder:
        endpoint = f"127.0.0.1:{holder.getsockname()[1]}"
        command = [PROGRAMS / "trainer", "--role=pserver", f"--endpoint={endpoint}", "--trainers=1"]
        server = subprocess.Popen(command, env={**os.environ, "OARLOCK_THREADS": "1"})
        try:
            fleet.init(fleet.UserDefinedRoleMaker(0, fleet.Role.WORKER, 1, [endpoint]))
            optimizer = fluid.optimizer.Adam(1e-3, lazy_mode=True)
            strategy = fleet.StrategyFactory.create_async_strategy()
            fleet.distributed_optimizer(optimizer, strategy).minimize(build_loss(model))
            executor, feeds, readings = fluid.Executor(), itertools.cycle(batches), []
            executor.run(fleet.startup_program)
            for count in (WARM_UP_STEPS, steps):
                for feed in itertools.islice(feeds, count):
                    executor.run(fleet.main_program, feed)
                readings.append(counters(endpoint, server.pid))
            fleet.stop_worker()
        finally:
            server.kill()
            server.wait()
    before, after = readings
    each = {name: (after[name] - before[name]) / steps / len(batches[0]["ids"]) for name in after}
    return (
        f"{model:10} per sample: {each['pulled_rows_total']:.1f} rows, {each['received_bytes_total']:.0f} B in, "
        f"{each['sent_bytes_total']:.0f} B out, {each['cpu_seconds'] * 1e6:.2f} us; "
        f"model {after['model_bytes'] / 1e6:.0f} MB, resident {after['resident_bytes'] / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/, as examples/ctr_dnn/make_data.py writes one")
    parser.add_argument("--batch", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=500)
    arguments = parser.parse_args()
    if min(arguments.batch, arguments.steps) < 1:
        parser.error("--batch and --steps must be at least 1")
    batches = read_batches(arguments.data / "train", arguments.batch, most=50)
    for model in MODELS:
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            print(measure(model, batches, arguments.steps))


if __name__ == "__main__":
    main()
