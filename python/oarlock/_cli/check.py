"""`oarlock check`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from oarlock._check.model_needs import is_program_file, model_needs
from oarlock._check.script_needs import with_local_modules
from oarlock.errors import Error


class _Unreadable(click.ClickException):
    exit_code = 2


def _is_script(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix == ".py" or stream.read(2) == b"#!"


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()
        )
        files = (Path(parent, name) for name in sorted(names))
        yield from (file for file in files if (file.suffix == ".py" or is_program_file(file)) and file.is_file())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _check(paths: tuple[Path, ...]) -> tuple[list[tuple[str, str]], str]:
    """Each place and its need, and what was read."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    if not files:
        raise Error(f"there is no script (*.py) or model (__model__, model, *.pdmodel) in {paths[0]}")
    if odd := [file for file in files if not file.is_file()]:
        raise Error(f"{odd[0]} is not a plain file")
    scripts = with_local_modules(list(filter(_is_script, files)))
    models = [file for file in files if not _is_script(file)]
    needs = [(f"{script.file}:{line}", need) for script in scripts for line, need in script.needs()]
    needs += [(f"{file} ({_count(uses, 'use')})", need) for file in models for need, uses in model_needs(file).items()]
    return needs, " and ".join(
        _count(len(read), noun) for read, noun in ((scripts, "script"), (models, "model")) if read
    )


@click.command("check")
@click.argument(
    "paths", metavar="SCRIPT_OR_MODEL...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
def command(paths: tuple[Path, ...]) -> None:
    """List what scripts or saved models need of PaddlePaddle that Oarlock lacks, without running them.

    A script's own modules are read too, and a folder is searched for both kinds. The status is 0 if nothing is lacking,
    1 if something is, and 2 if a file cannot be read.
    """
    try:
        needs, read = _check(paths)
    except (Error, OSError) as error:
        raise _Unreadable(str(error)) from error
    for place, need in needs:
        line = f"{place}: needs {need}"
        click.echo(line if line.isprintable() else line.encode("unicode_escape").decode())
    lacking = {need for _, need in needs}
    click.echo(f"Oarlock lacks {_count(len(lacking), 'thing') if lacking else 'nothing'} that it saw in {read}.")
    raise SystemExit(1 if lacking else 0)
