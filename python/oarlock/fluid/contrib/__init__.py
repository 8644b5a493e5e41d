"""What Fluid keeps under `contrib`."""

from oarlock.fluid.contrib import layers
