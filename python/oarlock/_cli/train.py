"""`oarlock train`."""

import math
import re
from typing import Any

import click

from oarlock._cli._file_options import file_options, take_hints

MODELS = ["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn"]  # Functions of oarlock.models.
_COUNT = click.IntRange(1, 2**31 - 1)
_PROCESSES = click.IntRange(1, 1024)


class _TrainCommand(click.Command):
    """Lets --test take all the files that follow it, as a shell pattern gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        testing = False
        for argument in args:
            if argument.startswith("-"):
                testing = argument.partition("=")[0] == "--test"
            elif testing and spread[-1] != "--test":
                spread.append("--test")
            spread.append(argument)
        return super().parse_args(ctx, spread)


class _Rate(click.FloatRange):
    """Above 0. Click's own range lets NaN through."""

    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(rate := super().convert(value, param, ctx)):
            self.fail("it is not a number.", param, ctx)
        return rate


def _device(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"cpu|gpu(:[0-9]{1,9})?", value):
        raise click.BadParameter("it must be cpu, gpu or gpu:N.")
    return value


def _columns(flag: str, help: str) -> Any:
    return click.option(flag, metavar="COLUMNS", multiple=True, help=help)


@click.command("train", cls=_TrainCommand, context_settings={"show_default": True})
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--output", "-o", required=True, type=click.Path(file_okay=False), metavar="DIR", help="For the model.")
@click.option("--test", multiple=True, metavar="FILE...", help="Files to measure the trained model on.")
@click.option("--group", metavar="COLUMN", help="Also measure the AUC within each value of this column.")
@click.option("--label", metavar="COLUMN", help="What to predict: a name, or a position from 1.  [default: detected]")
@_columns("--number", "Read these as amounts. Part several with commas.")
@_columns("--category", "Read these as names of things.")
@_columns("--list", "Read these as several categories, parted by |.")
@_columns("--ignore", "Do not learn from these.")
@file_options
@click.option("--max-bad-lines", type=click.IntRange(0), default=0, help="How many unreadable lines may be skipped.")
@click.option("--model", type=click.Choice(MODELS), default="dcn", help="See oarlock.models.")
@click.option("--passes", type=_COUNT, default=1, help="How often to go through the files.")
@click.option("--learning-rate", type=_Rate(100), default=0.04, help="Adagrad's.")
@click.option("--batch-size", type=_COUNT, help="Over all trainers.  [default: 256, less for few rows]")
@click.option("--table-rows", type=_COUNT, help="How many rows ids are hashed into.  [default: by the files' size]")
@click.option(
    "--negative-rate",
    type=_Rate(1),
    default=1.0,
    help="Train on this share of the negative rows. Predictions are corrected for it.",
)
@click.option("--seed", type=_COUNT, default=1, help="Decides the first weights and the order of rows.")
@click.option(
    "--threads", type=_PROCESSES, default=1, help="For each trainer. With more than 1, results vary a little."
)
@click.option("--device", default="cpu", callback=_device, help="cpu, gpu or gpu:N. Servers and --test use the CPU.")
@click.option("--servers", type=_PROCESSES, help="Train on this many local parameter servers.")
@click.option("--trainers", type=_PROCESSES, help="Train in this many local processes, in step.")
@click.option("--checkpoint-steps", type=_COUNT, default=10_000, help="Steps between checkpoints within a pass.")
@click.option("--tensorboard", is_flag=True, help="Write logs to DIR/tensorboard.")
def command(files: tuple[str, ...], test: tuple[str, ...], group: str | None, **options: Any) -> None:
    """Train a click model on CSV, TSV, Parquet, libsvm, libffm or name:value files, plain or compressed.

    It prints what it made of the files; the options overrule that. Run the same command again to resume.
    """
    from oarlock._train import layout, session
    from oarlock._train.fit import Run, place_of

    if group is not None and not test:
        raise click.UsageError("--group needs --test.")
    place_of(options["device"])  # Before the files are read.
    label = options.pop("label")
    roles = {"label": [] if label is None else [label]}
    for flag in ("number", "category", "list", "ignore"):
        roles[flag] = [name.strip() for names in options.pop(flag) for name in names.split(",")]
    servers, trainers = options.pop("servers"), options.pop("trainers")
    how = ("output", "passes", "threads", "device", "checkpoint_steps", "max_bad_lines", "tensorboard")
    run = Run(files=layout.list_files(files), hints=take_hints(options), **{name: options.pop(name) for name in how})
    cluster = (servers or 1, trainers or 1) if servers or trainers else None
    session.train(run, session.decide(run, roles, **options), cluster, layout.list_files(test), group)
