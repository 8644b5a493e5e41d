"""`oarlock predict`."""

import sys
from pathlib import Path
from typing import Any

import click

from oarlock._cli._file_options import file_options, take_hints


@click.command("predict")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@file_options
def command(folder: Path, files: tuple[str, ...], **options: Any) -> None:
    """Print one probability for each row of the files, from the model that `oarlock train` wrote to DIR.

    Columns are matched by name where there is a header, and else by position, with or without the label.
    """
    from oarlock._train import feeds, layout, score
    from oarlock._train.settings import Settings

    def show(fetched: list[Any]) -> None:
        sys.stdout.write("".join(f"{probability:.6g}\n" for probability in fetched[0].tolist()))

    paths = layout.list_files(files)
    score.score(folder, paths, feeds.formats(Settings.load(folder), paths, take_hints(options), labelled=False), show)
    sys.stdout.flush()
