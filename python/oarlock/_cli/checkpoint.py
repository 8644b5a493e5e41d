"""`oarlock checkpoint`."""

import json
import sys

import click
from tqdm import tqdm

from oarlock import _core
from oarlock.fluid._storage import tools
from oarlock.fluid._storage.places import Place


@click.group("checkpoint")
def command() -> None:
    """Check, list, compare and export saves.

    Each DIR is a saved folder, one checkpoint, or a CheckpointManager's root, on a disk or in an object store. A root
    stands for its newest whole checkpoint, except that `verify` checks them all.
    """


@command.command()
@click.argument("folder", metavar="DIR")
def verify(folder: str) -> None:
    """Check every file against its checksum. Exits with 1, and names each bad file, if there is one."""
    whole = True
    for place, problems in tools.verify(Place.of(folder)):
        click.echo(f"{place}: {'DAMAGED' if problems else 'ok'}")
        for problem in problems:
            click.echo(f"  {problem}")
        whole = whole and not problems
    sys.exit(0 if whole else 1)


@command.command()
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(folder: str, as_json: bool) -> None:
    """List the variables with their shapes and sizes, and the step."""
    summary = tools.inspect(Place.of(folder))
    if as_json:
        # A state may hold NaN or Infinity, for which JSON has no numbers.
        click.echo(json.dumps(json.loads(json.dumps(summary), parse_constant=str), indent=2))
        return
    click.echo(summary["path"])
    click.echo("no manifest" if summary["step"] is None else f"step {summary['step']}")
    if summary["bases"]:
        click.echo(f"a delta after {', '.join(summary['bases'])}")
    if summary.get("state"):
        click.echo(f"state {json.dumps(summary['state'], ensure_ascii=False)}")
    if summary.get("finite") is False:
        click.echo("holds NaN or infinity")
    rows = [("NAME", "TYPE", "SHAPE", "SIZE")]
    for each in summary["variables"]:
        shape = f"{each['rows']} rows of {each['shape'][1:]}" if "rows" in each else str(each["shape"])
        shape += f", {each['content']}" if "content" in each else ""
        rows.append((each["name"], each["dtype"], shape, _size(each["bytes"])))
    rows.append(("total", "", "", _size(sum(each["bytes"] for each in summary["variables"]))))
    widths = [max(map(len, column)) for column in zip(*rows)]
    for *left, size in rows:
        click.echo("  ".join([*map(str.ljust, left, widths), size.rjust(widths[-1])]))


def _size(count: int) -> str:
    return f"{count}B" if count < 1000 else tqdm.format_sizeof(count, "B")


@command.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
def diff(first: str, second: str) -> None:
    """Compare the variables of two saves. Exits with 0 only if all are equal, bit for bit."""
    equal = True
    for line in tools.diff(Place.of(first), Place.of(second)):
        click.echo(line)
        equal = False
    if equal:
        click.echo("all values are equal")
    sys.exit(0 if equal else 1)


@command.command()
@click.argument("folder", metavar="DIR")
@click.argument("destination", metavar="OUT")
def export(folder: str, destination: str) -> None:
    """Copy a save into the new folder OUT, with nothing but Fluid's files. Deltas are folded into a full save."""
    files = tools.export(Place.of(folder), Place.of(destination))
    click.echo(f"wrote {len(files)} files to {destination}")


@command.command()
@click.argument("folder", metavar="DIR")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def accept(folder: str, files: tuple[str, ...]) -> None:
    """Update the manifest for files that were replaced or removed on purpose."""
    place = Place.of(folder)
    _core.accept_files(place.fs, place.encoded, files)
    click.echo(f"accepted {', '.join(files)}")
