"""`oarlock serve`, which becomes the C++ server. That program reads the options, and prints their help."""

import os
from pathlib import Path

import click

from oarlock import _core


@click.command("serve", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    program = str(Path(_core.__file__).with_name("oarlock-serve"))
    os.execv(program, [program, *arguments])
