"""`oarlock run`."""

import os
import sys

import click

from oarlock._compat.environment import script_environment


def python_command(script: str, is_module: bool, arguments: tuple[str, ...]) -> list[str]:
    """The command line that runs a script, or a module, on this interpreter."""
    if not is_module and not os.path.exists(script):
        raise click.BadParameter(f"there is no file {script!r}.", param_hint="SCRIPT")
    return [sys.executable, "-m" if is_module else "--", script, *arguments]


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT names a module, as with `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Fluid script unchanged: in it and in its children, `import paddle` gives Oarlock."""
    os.execve(sys.executable, python_command(script, is_module, arguments), script_environment(os.environ))
