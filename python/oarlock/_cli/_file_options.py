"""The options of `oarlock train` and `oarlock predict` that say how files are laid out."""

from collections.abc import Callable
from typing import Any

import click

_FORMATS = ["delimited", "named_values", "libsvm", "libffm"]
_OPTIONS = [
    click.option("--format", type=click.Choice(_FORMATS), help="The kind of text.  [default: detected]"),
    click.option("--delimiter", metavar="CHARACTER", help="What parts the cells, or `tab`.  [default: detected]"),
    click.option("--header/--no-header", default=None, help="Whether a row names the columns.  [default: detected]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: detected]"),
    click.option("--encoding", metavar="NAME", help="For text that is not UTF-8 and has no byte-order mark."),
    click.option("--ragged", is_flag=True, help="Rows may lack cells at their ends."),
    click.option("--missing", metavar="WORD", multiple=True, help="One more word that stands for no value."),
]


def file_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def take_hints(options: dict[str, Any]) -> Any:
    """Removes these options from a command's arguments, and returns them as `Hints`."""
    from oarlock._train.layout import Hints

    names = ("format", "delimiter", "header", "decimal", "encoding", "ragged", "missing")
    given = {name: options.pop(name) for name in names}
    delimiter = "\t" if given["delimiter"] in ("tab", "\\t") else given["delimiter"]
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise click.BadParameter("it must be one character, or `tab`.", param_hint="--delimiter")
    return Hints(**{**given, "delimiter": delimiter})
