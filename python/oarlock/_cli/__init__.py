"""The `oarlock` command."""

import importlib
from typing import Any

import click

import oarlock
from oarlock._warnings import show_warnings_plainly
from oarlock.errors import Error

# Each subcommand and its line in the help. `oarlock NAME` imports `command` from the module NAME beside this file.
COMMANDS = {
    "train": "Train a click model on data files, with no script.",
    "predict": "Print a trained model's probability for each row.",
    "serve": "Serve a saved model over HTTP and gRPC.",
    "run": "Run a script that imports paddle.",
    "check": "List what a script or saved model needs that Oarlock lacks.",
    "launch": "Run a script on a cluster of servers and trainers.",
    "status": "Show what a running server has done.",
    "checkpoint": "Check, list, compare and export saves.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on this one, as `oarlock ... | head` should.
        except (Error, OSError, ValueError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(oarlock.__version__, prog_name="oarlock", message="%(prog)s %(version)s")
def main() -> None:
    """Static-graph training with parameter servers, compatible with PaddlePaddle Fluid."""
    show_warnings_plainly()
