"""What a process tells the launcher that started it."""

import os
import re

# Names a file that the launcher looks for when the process has ended.
REPLACEABLE_FILE = "OARLOCK_REPLACEABLE_FILE"


def announce_replaceable() -> None:
    """Says that if this trainer is lost, the job can go on with another in its place."""
    if path := os.environ.get(REPLACEABLE_FILE):
        with open(path, "w"):
            pass


# In the PeerError of a process that has heard no heartbeat from another.
SILENCE = "is dead or frozen"
# distributed/roster.cc writes this line.
_SILENT_TRAINER = re.compile(rb"oarlock: trainer (\d+) is dead or frozen.* waits for a replacement of attempt (\d+)")


def silent_trainer(line: bytes) -> tuple[int, int] | None:
    """The rank and the attempt of a trainer, if this line of a server's stderr says that it was given up for lost."""
    match = _SILENT_TRAINER.match(line)
    return (int(match[1]), int(match[2])) if match else None


def peer_error(line: bytes) -> str | None:
    """The message, if this line of stderr reports a PeerError."""
    return line.partition(b"PeerError: ")[2].decode(errors="replace").strip() or None
