"""One server or trainer of `oarlock train --servers N --trainers N`."""

import json
import sys
from pathlib import Path

from oarlock import fleet
from oarlock._train.fit import Run, fit
from oarlock._train.layout import Hints
from oarlock._warnings import show_warnings_plainly
from oarlock.errors import Error


def main() -> None:
    """The process's argument is a file with the `Run`."""
    show_warnings_plainly()
    given = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        fleet.init()
        fit(Run(**{**given, "hints": Hints(**given["hints"])}), fleet)
    except (Error, OSError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
