"""A steady step asks for no memory: a pass of many steps allocates as much as a pass of few."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import layers

BATCH, FEW, MANY = 256, 4, 104
OPTIMIZERS = {"adam": fluid.optimizer.Adam, "adagrad": fluid.optimizer.Adagrad}


def allocations_of_further_steps(optimizer, table):
    slots = [fluid.data(f"slot{i}", [-1, 1], "int64", lod_level=1) for i in range(3)]
    label = fluid.data("label", [-1, 1], "int64")
    if table != "hashed":
        x = layers.concat([layers.embedding(slot, [50, 24], is_sparse=True, param_attr="t") for slot in slots], 1)
    else:
        x = layers.concat([fluid.contrib.layers.sparse_embedding(slot, [50, 24], param_attr="t") for slot in slots], 1)
    if table == "looped":
        x = layers.rnn(layers.LSTMCell(8), layers.reshape(x, [-1, 3, 24]))[1][0]
        step = lambda i, h: [i + 1, layers.cond(i < 1, lambda: layers.fc(h, 8), lambda: h * h)]  # noqa: E731
        _, x = layers.while_loop(lambda i, _: i < 3, step, [layers.zeros([1], "int64"), x])
    click = layers.fc(layers.fc(layers.fc(x, 400, act="relu"), 400, act="relu"), 2, act="softmax")
    layers.auc(click, label)
    OPTIMIZERS[optimizer](1e-3).minimize(layers.mean(layers.cross_entropy(click, label)))
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    rows = np.random.default_rng(0).integers([50, 50, 50, 2], size=(BATCH, 4))
    count, used = ctypes.CDLL(None).allocations, []
    for steps in (FEW, FEW, MANY):
        Path("data").write_text("".join("1 {} 1 {} 1 {} 1 {}\n".format(*row) for row in rows) * steps)
        dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
        dataset.set_use_var([*slots, label])
        dataset.set_batch_size(BATCH)
        dataset.set_filelist(["data"])
        dataset.load_into_memory()
        before = count()
        exe.train_from_dataset(dataset=dataset)
        used.append(count() - before)
    assert min(used) > 0, "the counter sees nothing"
    return used[2] - used[1]


@pytest.mark.parametrize(("optimizer", "table"), [("adam", "sized"), ("adagrad", "hashed"), ("adam", "looped")])
def test_a_steady_step_allocates_nothing(optimizer, table, tmp_path):
    counter = tmp_path / "counter.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", counter, Path(__file__).with_name("count_allocations.c")], check=True
    )
    environment = {**os.environ, "LD_PRELOAD": str(counter)}
    printed = subprocess.check_output([sys.executable, __file__, optimizer, table], env=environment, cwd=tmp_path)
    # Python's own bookkeeping differs a little between passes. One allocation a step would show as a hundred.
    assert int(printed) < (MANY - FEW) // 2


if __name__ == "__main__":
    print(allocations_of_further_steps(*sys.argv[1:]))
