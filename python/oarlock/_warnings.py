"""How Oarlock warns."""

import contextlib
import os
import sys
import warnings

from oarlock.errors import OarlockWarning

_NOT_THE_SCRIPT = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def warn(message: str) -> None:
    """Warns in the name of the script's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_SCRIPT):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, OarlockWarning, stacklevel=level)


def show_warnings_plainly() -> None:
    """For commands: whoever has no script has no use for a line of Python."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
