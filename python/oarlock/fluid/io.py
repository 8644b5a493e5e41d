"""Fluid's `io`: saving, loading, and the readers."""

from oarlock.fluid.reader import DataLoader, PyReader  # noqa: F401
from oarlock.reader import *  # noqa: F403
