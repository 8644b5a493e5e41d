"""What Fluid keeps under `contrib`."""

from oarlock.fluid.contrib import layers

__all__ = ["layers"]
