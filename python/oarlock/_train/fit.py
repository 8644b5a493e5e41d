"""Trains the model that an output folder's settings describe, alone or as one process of a cluster."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import oarlock
from oarlock import data, fluid, models
from oarlock._data.sources import import_extra
from oarlock._train import feeds
from oarlock._train.averaging import add_averages
from oarlock._train.layout import Hints
from oarlock._train.novelty import add_novelty
from oarlock._train.progress import Progress
from oarlock._train.settings import CHECKPOINTS, LOGS, MODEL, Settings
from oarlock.errors import Error
from oarlock.fluid import layers
from oarlock.fluid._storage import inference, variables
from oarlock.fluid._storage.places import Place
from oarlock.fluid._storage.saving import save_folder

_LARGEST_BATCH = 256
_OUTPUT = "probability"  # What requests to a server call it.


@dataclass(frozen=True)
class Run:
    """What may change when training resumes."""

    output: str
    files: Sequence[str]
    hints: Hints
    passes: int
    threads: int
    device: str  # cpu, gpu or gpu:N.
    checkpoint_steps: int
    max_bad_lines: int
    tensorboard: bool


def place_of(device: str, trainer: int = 0) -> fluid.CPUPlace | fluid.CUDAPlace:
    """Trainers take the GPUs in turn, unless one is named."""
    if device == "cpu":
        return fluid.CPUPlace()
    places = fluid.cuda_places(None if device == "gpu" else int(device.removeprefix("gpu:")))
    return places[trainer % len(places)]


def log_writer(folder: Path) -> Any:
    return import_extra("tensorboardX", "tensorboard", "--tensorboard").SummaryWriter(str(folder / LOGS))


def open_dataset(
    kind: str, used: list[fluid.Variable], paths: Sequence[str], formats: Mapping[str, data.Format], skipped: int
) -> Any:
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var(used)
    dataset.set_filelist([path for path in paths if path in formats])
    dataset.set_format(formats.__getitem__)
    dataset.set_max_bad_lines(skipped)
    return dataset


class _Network:
    def __init__(self, settings: Settings) -> None:
        fluid.default_startup_program().random_seed = settings.seed
        self.feeds, features = feeds.declare(settings)
        self.label = fluid.data("label", [None, 1], "float32")
        features, tally = add_novelty(features, settings.learning_rate)
        logit = getattr(models, settings.model)(features)
        # With a sum, a row's gradient does not depend on the batch size, and nor does the accumulators' first value.
        self.loss = layers.reduce_sum(layers.sigmoid_cross_entropy_with_logits(logit, self.label)) + tally
        self.optimizer = fluid.optimizer.Adagrad(settings.learning_rate, initial_accumulator_value=3e-3)
        self.among_sampled = layers.sigmoid(logit)
        # Dropping negatives multiplied the odds by 1 / rate.
        probability = layers.sigmoid(logit + math.log(settings.negative_rate))
        self._for_predicting = add_averages(fluid.default_main_program())
        inference.add_output(self._for_predicting, probability.name, _OUTPUT)

    def export(self, folder: Path, column_rules: bytes) -> None:
        """The model and the rules of its columns are one save, so that a server never sees one without the other."""
        model = inference.export(self._for_predicting, [feed.name for feed in self.feeds], [_OUTPUT])
        files = {"oarlock-columns.json": column_rules, "__model__": model.desc.serialize_to_string()}
        weights = variables.select(model, None)
        save_folder(
            Place.of(folder),
            self._for_predicting,
            fluid.global_scope(),
            weights,
            None,
            weights_only=True,
            other_files=files,
        )


def _training_data(settings: Settings, run: Run, network: _Network, fleet: Any) -> Any:
    paths = list(run.files) if fleet is None else list(run.files)[fleet.worker_index() :: fleet.worker_num()]
    formats = feeds.formats(settings, paths, run.hints, labelled=True, warn_of_drift=False)
    kind = "InMemoryDataset" if settings.in_memory else "QueueDataset"
    dataset = open_dataset(kind, [*network.feeds, network.label], paths, formats, run.max_bad_lines)
    dataset.set_thread(run.threads)
    dataset.set_shuffle_seed(settings.seed)
    dataset.set_negative_rate(network.label, settings.negative_rate)
    batch_size = _LARGEST_BATCH
    if settings.in_memory:
        dataset.load_into_memory()
        dataset.global_shuffle(fleet)
        rows = dataset.get_memory_data_size(fleet)
        if rows == 0:
            raise Error("no row is left to train on")
        # A small file needs small batches, or a pass would be only a few steps.
        batch_size = min(max(rows // 500, 8), _LARGEST_BATCH)
    trainers = 1 if fleet is None else fleet.worker_num()
    dataset.set_batch_size(max((settings.batch_size or batch_size) // trainers, 1))
    return dataset


def fit(run: Run, fleet: Any = None) -> None:
    """`fleet` is None for one process, and else initialised."""
    folder = Path(run.output)
    settings = Settings.load(folder)
    network = _Network(settings)
    optimizer = network.optimizer
    if fleet is not None:
        optimizer = fleet.distributed_optimizer(optimizer, fleet.StrategyFactory.create_sync_strategy())
    optimizer.minimize(network.loss)
    if fleet is not None and fleet.is_server():
        fleet.init_server()
        return fleet.run_server()

    executor = fluid.Executor(place_of(run.device, 0 if fleet is None else fleet.worker_index()))
    program = fluid.default_main_program()
    if fleet is not None:
        fleet.init_worker()
    executor.run(fluid.default_startup_program())
    is_first = fleet is None or fleet.is_first_worker()
    dataset = _training_data(settings, run, network, fleet)
    manager = oarlock.CheckpointManager(folder / CHECKPOINTS, keep=2)
    resumed = manager.restore(executor, program, dataset) is not None
    if resumed and is_first:
        done = dataset.passes >= run.passes
        print(f"passes already done: {dataset.passes}" if done else f"resuming pass {dataset.passes + 1}", flush=True)

    writer = log_writer(folder) if run.tensorboard and is_first else None
    with contextlib.closing(Progress(run.passes, fleet.worker_num() if fleet else 1, is_first, writer)) as progress:
        while dataset.passes < run.passes:
            progress.begin_pass(dataset.passes)
            executor.train_from_dataset(
                program,
                dataset,
                fetch_list=[network.among_sampled, network.label],
                print_period=1,
                on_fetch=progress.after_step,
                checkpoint=manager,
                checkpoint_steps=run.checkpoint_steps,
            )
            progress.show(1.0)
            manager.save(executor, program)
    if is_first:
        progress.warn_of_one_outcome(resumed)
        network.export(folder / MODEL, feeds.column_rules(settings))
    if fleet is not None:
        fleet.stop_worker()
    return None
