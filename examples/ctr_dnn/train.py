"""Trains a click-through-rate network on parameter servers, saves it, and loads it back in the same process.

    oarlock launch --servers 2 --trainers 2 train.py DATA MODEL

Run with plain `python`, it is a job of one trainer, with the server inside it.
"""

import argparse
import gzip
import shlex
import sys
from pathlib import Path

import criteo
import numpy as np

import oarlock.fluid as fluid
from oarlock import fleet

WIDTH = 10
HIDDEN = (400, 400, 400)
BATCH = 250
STRATEGIES = {
    "sync": fleet.StrategyFactory.create_sync_strategy,
    "half_async": fleet.StrategyFactory.create_half_async_strategy,
    "async": fleet.StrategyFactory.create_async_strategy,
    "geo": lambda: fleet.StrategyFactory.create_geo_strategy(10),
}


def network():
    """Returns the inputs, the predicted probabilities of no click and of a click, and the loss."""
    dense = fluid.data("dense", [-1, criteo.INTEGERS], "float32")
    ids = fluid.data("ids", [-1, criteo.SLOTS], "int64")
    label = fluid.data("label", [-1, 1], "int64")
    table = fluid.ParamAttr(name="table", initializer=fluid.initializer.Uniform(-0.01, 0.01))
    vectors = fluid.embedding(ids, [criteo.TABLE_ROWS, WIDTH], is_sparse=True, param_attr=table)
    x = fluid.layers.concat([fluid.layers.reshape(vectors, [-1, criteo.SLOTS * WIDTH]), dense], axis=1)
    for size in HIDDEN:
        x = fluid.layers.fc(x, size, act="relu")
    click = fluid.layers.fc(x, 2, act="softmax")
    return [dense, ids, label], click, fluid.layers.mean(fluid.layers.cross_entropy(click, label))


def data_files(folder: Path) -> list[str]:
    # Hadoop and Spark leave files such as _SUCCESS and .part-0.crc beside the data.
    files = sorted(str(path) for path in folder.glob("[!._]*") if path.is_file())
    if not files:
        sys.exit(f"there are no data files in {folder}")
    return files


def make_dataset(inputs, files: list[str]):
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var(inputs)
    dataset.set_batch_size(BATCH)
    dataset.set_pipe_command(shlex.join([sys.executable, criteo.__file__]))
    dataset.set_filelist(files)
    return dataset


def read_batches(files: list[str]) -> list[dict[str, np.ndarray]]:
    batches = []
    for name in files:
        with (gzip.open if name.endswith(".gz") else open)(name, "rt", encoding="utf-8-sig") as file:
            try:
                rows = [criteo.features(line) for line in file if line.strip()]
            except (ValueError, EOFError, OSError) as error:
                sys.exit(f"{name}: {error}")
        for start in range(0, len(rows), 2000):
            dense, ids, label = zip(*rows[start : start + 2000])
            batches.append({"dense": np.float32(dense), "ids": np.int64(ids), "label": np.int64(label)[:, None]})
    if not batches:
        sys.exit("the test files hold no rows")
    return batches


def measure_auc(executor, program, click, batches) -> float:
    """The chance that a clicked row scores higher than one that was not clicked. Ties count half."""
    scores = np.concatenate([executor.run(program, batch, [click])[0][:, 1] for batch in batches])
    clicked = np.concatenate([batch["label"][:, 0] for batch in batches]) == 1
    if clicked.all() or not clicked.any():
        sys.exit("the test rows need both labels for an AUC")
    others = np.sort(scores[~clicked])
    beaten = others.searchsorted(scores[clicked], "left") + others.searchsorted(scores[clicked], "right")
    return beaten.mean() / 2 / len(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/, which hold plain or gzip files")
    parser.add_argument("model", help="the folder to save the model in")
    parser.add_argument("--mode", choices=STRATEGIES, default="sync")
    parser.add_argument("--passes", type=int, default=1, help="how often to train on the data")
    arguments = parser.parse_args()
    if arguments.passes < 1:
        parser.error("--passes must be at least 1")
    train_files, test_files = data_files(arguments.data / "train"), data_files(arguments.data / "test")

    fleet.init(fleet.PaddleCloudRoleMaker())
    fluid.default_startup_program().random_seed = 1
    inputs, click, loss = network()
    test_program = fluid.default_main_program().clone(for_test=True)
    train_auc = fluid.layers.auc(click, inputs[-1])[0]
    strategy = STRATEGIES[arguments.mode]()
    fleet.distributed_optimizer(fluid.optimizer.Adam(1e-3, lazy_mode=True), strategy).minimize(loss)

    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    # From here on this process is a trainer. The first one also tests and saves.
    executor = fluid.Executor(fluid.CPUPlace())
    fleet.init_worker()
    executor.run(fleet.startup_program)
    dataset = make_dataset(inputs, train_files[fleet.worker_index() :: fleet.worker_num()])
    batches = read_batches(test_files) if fleet.is_first_worker() else []
    for number in range(1, arguments.passes + 1):
        executor.train_from_dataset(
            fleet.main_program, dataset, fetch_list=[loss, train_auc], fetch_info=["loss", "train AUC"], print_period=25
        )
        fleet.barrier_worker()
        if fleet.is_first_worker():
            before = measure_auc(executor, test_program, click, batches)
            print(f"test AUC after pass {number}:  {before:.6f}")
        fleet.barrier_worker()  # Nobody trains on while the model is measured.
    if not fleet.is_first_worker():
        fleet.stop_worker()
        return

    fleet.save_persistables(executor, arguments.model)
    print(f"saved to {arguments.model}")
    fleet.stop_worker()

    with fluid.scope_guard(fluid.Scope()):  # Empty, so the values can only come from the files.
        fluid.io.load_persistables(executor, arguments.model, test_program)
        after = measure_auc(executor, test_program, click, batches)
    print(f"test AUC after loading: {after:.6f}")
    if after != before:
        sys.exit("the loaded model differs from the one that was saved")


if __name__ == "__main__":
    main()
