"""The exceptions and the warning that Oarlock raises."""

__all__ = ["Error", "IoError", "OarlockWarning", "PeerError"]


class Error(RuntimeError):
    """A program, a feed or an argument is wrong. Fluid scripts know it as `core.EnforceNotMet`."""


class IoError(Error, OSError):
    """A disk or a child process failed, or stored bytes are damaged."""


class PeerError(Error):
    """Another process of the job is dead, silent, or refused the call."""


class OarlockWarning(UserWarning):
    """Something went on in a way that the script may not expect."""
