"""Fluid's layers: functions that append ops to the default main program and return their results."""

import sys as _sys

from oarlock.fluid.layers._activations import *  # noqa: F403
from oarlock.fluid.layers._detection import *  # noqa: F403
from oarlock.fluid.layers._images import *  # noqa: F403
from oarlock.fluid.layers._inputs import data, embedding  # noqa: F401
from oarlock.fluid.layers._losses import *  # noqa: F403
from oarlock.fluid.layers._lstm_gru import *  # noqa: F403
from oarlock.fluid.layers._math import *  # noqa: F403
from oarlock.fluid.layers._metrics import *  # noqa: F403
from oarlock.fluid.layers._networks import *  # noqa: F403
from oarlock.fluid.layers._readers import *  # noqa: F403
from oarlock.fluid.layers._schedules import *  # noqa: F403
from oarlock.fluid.layers._sequences import *  # noqa: F403
from oarlock.fluid.layers._shapes import *  # noqa: F403
from oarlock.fluid.layers._tensors import *  # noqa: F403

# Scripts reach layers through Fluid's submodules too, and its releases moved layers between them.
nn = io = ops = tensor = loss = control_flow = _sys.modules[__name__]
metric_op = sequence_lod = learning_rate_scheduler = nn
