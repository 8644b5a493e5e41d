"""The workloads in the Fluid API. The same file runs on PaddlePaddle 1.8.5 and under `oarlock run`."""

from __future__ import annotations

import shlex
import sys
import time
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np
from paddle import fluid
from paddle.fluid import layers
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy import StrategyFactory
from workloads import (
    CROSS_LAYERS,
    DENSE,
    ON_GPU,
    SLOTS,
    Model,
    Workload,
    auc,
    batches,
    from_command_line,
    report,
    time_passes,
)

OPTIMIZERS = {
    "adam": fluid.optimizer.Adam,
    "lazy_adam": lambda rate: fluid.optimizer.Adam(rate, lazy_mode=True),
    "adagrad": fluid.optimizer.Adagrad,
}


def look_up(slots: list[Any], name: str, rows: int, width: int) -> list[Any]:
    table = fluid.ParamAttr(name=name, initializer=fluid.initializer.Uniform(-0.01, 0.01))
    return [layers.embedding(slot, [rows, width], is_sparse=True, param_attr=table) for slot in slots]


def deep(x: Any, model: Model) -> Any:
    for size in model.hidden:
        x = layers.fc(x, size, act="relu")
    return x


def dnn(model: Model, dense: Any, slots: list[Any]) -> Any:
    return layers.fc(deep(layers.concat([*look_up(slots, "table", model.rows, model.width), dense], 1), model), 2)


def deepfm(model: Model, dense: Any, slots: list[Any]) -> Any:
    linear = layers.reduce_sum(layers.concat(look_up(slots, "linear", model.rows, 1), 1), 1, keep_dim=True)
    flat = layers.concat(look_up(slots, "table", model.rows, model.width), 1)
    vectors = layers.reshape(flat, [-1, SLOTS, model.width])
    pairs = layers.square(layers.reduce_sum(vectors, 1)) - layers.reduce_sum(layers.square(vectors), 1)
    shallow = linear + 0.5 * layers.reduce_sum(pairs, 1, keep_dim=True)
    return layers.fc(deep(layers.concat([flat, dense], 1), model), 1) + shallow


def dcn(model: Model, dense: Any, slots: list[Any]) -> Any:
    first = crossed = layers.concat([*look_up(slots, "table", model.rows, model.width), dense], 1)
    for _ in range(CROSS_LAYERS):
        bias = layers.create_parameter([first.shape[1]], "float32", is_bias=True)
        crossed = layers.elementwise_mul(first, layers.fc(crossed, 1, bias_attr=False), axis=0) + crossed + bias
    return layers.fc(layers.concat([crossed, deep(first, model)], 1), 1)


def network(model: Model) -> tuple[list[Any], Any, Any]:
    """The inputs, the probabilities with that of a click last, and the loss."""
    dense = fluid.data("dense", [-1, DENSE], "float32")
    slots = [fluid.data(f"C{i}", [-1, 1], "int64", lod_level=1) for i in range(SLOTS)]
    label = fluid.data("label", [-1, 1], "int64")
    logits = {"dnn": dnn, "deepfm": deepfm, "dcn": dcn}[model.kind](model, dense, slots)
    if model.kind == "dnn":
        click = layers.softmax(logits)
        losses = layers.cross_entropy(click, label)
    else:
        click = layers.sigmoid(logits)
        losses = layers.sigmoid_cross_entropy_with_logits(logits, layers.cast(label, "float32"))
    return [dense, *slots, label], click, layers.reduce_sum(losses)


def as_feed(batch: tuple[np.ndarray, ...]) -> dict[str, Any]:
    dense, ids, label = batch
    feed = {"dense": dense, "label": label}
    for i in range(SLOTS):
        feed[f"C{i}"] = fluid.create_lod_tensor(ids[:, i : i + 1].copy(), [[1] * len(ids)], fluid.CPUPlace())
    return feed


def make_pass(
    workload: Workload, folder: Path, exe: Any, program: Any, inputs: list[Any], loss: Any, worker: int, workers: int
) -> tuple[Callable[[], Any], int]:
    """A function that trains one pass, and the number of samples in a pass."""
    if workload.reader == "feed":
        feeds = [as_feed(batch) for batch in batches(folder, "train", workload.batch, worker, workers)]
        samples = len(feeds) * workload.batch
        return lambda: [exe.run(program, feed, [loss], use_program_cache=True) for feed in feeds], samples
    raw = workload.reader == "raw"
    files = sorted(folder.glob("train-*.tsv" if raw else "train-*.slots"))[worker::workers] * workload.copies
    dataset = fluid.DatasetFactory().create_dataset(
        "InMemoryDataset" if workload.reader == "memory" else "QueueDataset"
    )
    dataset.set_use_var(inputs)
    dataset.set_batch_size(workload.batch)
    dataset.set_thread(workload.threads)
    dataset.set_filelist([str(file) for file in files])
    generator = shlex.quote(str(Path(__file__).with_name("criteo_generator.py")))
    dataset.set_pipe_command(f"python {generator} {workload.model.rows}" if raw else "cat")
    if workload.reader == "memory":
        dataset.load_into_memory()
    return lambda: exe.train_from_dataset(program, dataset), sum(file.read_bytes().count(b"\n") for file in files)


def evaluate(exe: Any, model: Model, folder: Path, saved: str) -> float:
    """The test AUC of a saved folder, loaded into a network built anew."""
    program = fluid.Program()
    with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), fluid.program_guard(program, fluid.Program()):
        click = network(model)[1]
        fluid.io.load_persistables(exe, saved, program)
        test = batches(folder, "test", 1000)
        scores = [np.array(exe.run(program, as_feed(batch), [click], return_numpy=False)[0])[:, -1] for batch in test]
    return auc(scores, [batch[2] for batch in test])


def meet(point: str, worker: int, workers: int) -> None:
    """Waits for all trainers, through files in the working folder, which is new for each run."""
    Path(f"{point}-{worker}").touch()
    deadline = time.monotonic() + 600
    while len(list(Path().glob(f"{point}-*"))) < workers:
        if time.monotonic() > deadline:
            sys.exit(f"not every trainer has {point}")
        time.sleep(0.005)


def main() -> None:
    workload, folder = from_command_line()
    model, local = workload.model, workload.mode == "local"
    fluid.default_startup_program().random_seed = 1
    inputs, _, loss = network(model)
    optimizer = OPTIMIZERS[model.optimizer](model.rate)
    exe = fluid.Executor(fluid.CUDAPlace(0) if ON_GPU else fluid.CPUPlace())
    if local:
        optimizer.minimize(loss)
        program, worker, workers = fluid.default_main_program(), 0, 1
        exe.run(fluid.default_startup_program())
    else:
        fleet.init(PaddleCloudRoleMaker())
        strategy = getattr(StrategyFactory, f"create_{workload.mode}_strategy")()
        fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
        if fleet.is_server():
            fleet.init_server()
            fleet.run_server()
            return
        fleet.init_worker()
        exe.run(fleet.startup_program)
        program, worker, workers = fleet.main_program, fleet.worker_index(), fleet.worker_num()

    one_pass, samples = make_pass(workload, folder, exe, program, inputs, loss, worker, workers)
    one_pass()  # Warms up, and is the pass that is scored.
    scored = worker == 0 and not workload.baseline
    meet("trained", worker, workers)
    if scored:
        (fluid.io if local else fleet).save_persistables(exe, "saved", program)
    meet("saved", worker, workers)
    figures = time_passes(one_pass, samples, workload.cluster_passes)
    if not local:
        fleet.stop_worker()
    report(figures, evaluate(exe, model, folder, "saved") if scored else 0)


if __name__ == "__main__":
    main()
