"""What a process tells the launcher that started it."""

import os

# Names a file that the launcher looks for when the process has ended.
REPLACEABLE_FILE = "OARLOCK_REPLACEABLE_FILE"


def announce_replaceable() -> None:
    """Says that if this trainer is lost, the job can go on with another in its place."""
    if path := os.environ.get(REPLACEABLE_FILE):
        with open(path, "w"):
            pass
