"""Writes a training program, its startup program and some MultiSlot files for run.sh. Only this step needs Python."""

import sys
from pathlib import Path

import numpy as np

import oarlock.fluid as fluid

ROWS, SLOTS, FILES, LINES = 1000, 4, 4, 5000


def write_programs(folder: Path) -> None:
    ids = fluid.data("ids", [-1, SLOTS], "int64")
    label = fluid.data("label", [-1, 1], "int64")
    vectors = fluid.embedding(ids, [ROWS, 8], is_sparse=True)
    click = fluid.layers.fc(fluid.layers.fc(vectors, 32, act="relu"), 2, act="softmax")
    loss = fluid.layers.mean(fluid.layers.cross_entropy(click, label))
    fluid.optimizer.Adam(0.01).minimize(loss)
    (folder / "main.pb").write_bytes(fluid.default_main_program().desc.serialize_to_string())
    (folder / "startup.pb").write_bytes(fluid.default_startup_program().desc.serialize_to_string())
    print(f"The loss is named {loss.name}")


def write_data(folder: Path) -> None:
    random = np.random.default_rng(1)
    effects = random.normal(size=ROWS)
    for part in range(FILES):
        rows = random.integers(ROWS, size=(LINES, SLOTS))
        lines = (f"{SLOTS} {' '.join(map(str, ids))} 1 {int(effects[ids].sum() > 0)}\n" for ids in rows)
        (folder / f"part-{part}").write_text("".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: prepare.py FOLDER")
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    write_programs(target)
    write_data(target)
