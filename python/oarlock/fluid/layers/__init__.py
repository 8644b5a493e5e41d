"""Fluid's layers: functions that append ops to the default main program and return their results."""

import sys as _sys
import typing as _typing

from oarlock.fluid.layers import utils  # noqa: F401
from oarlock.fluid.layers._arrays import *  # noqa: F403
from oarlock.fluid.layers._branches import *  # noqa: F403
from oarlock.fluid.layers._cells import *  # noqa: F403
from oarlock.fluid.layers._debugging import *  # noqa: F403
from oarlock.fluid.layers._decoding import *  # noqa: F403
from oarlock.fluid.layers._detection import *  # noqa: F403
from oarlock.fluid.layers._images import *  # noqa: F403
from oarlock.fluid.layers._inputs import data, embedding  # noqa: F401
from oarlock.fluid.layers._loops import *  # noqa: F403
from oarlock.fluid.layers._losses import *  # noqa: F403
from oarlock.fluid.layers._lstm_gru import *  # noqa: F403
from oarlock.fluid.layers._math import *  # noqa: F403
from oarlock.fluid.layers._metrics import *  # noqa: F403
from oarlock.fluid.layers._networks import *  # noqa: F403
from oarlock.fluid.layers._normalization import *  # noqa: F403
from oarlock.fluid.layers._plain import plain as _generated
from oarlock.fluid.layers._python import *  # noqa: F403
from oarlock.fluid.layers._readers import *  # noqa: F403
from oarlock.fluid.layers._recurrences import *  # noqa: F403
from oarlock.fluid.layers._sampled_losses import *  # noqa: F403
from oarlock.fluid.layers._schedules import *  # noqa: F403
from oarlock.fluid.layers._sequences import *  # noqa: F403
from oarlock.fluid.layers._shapes import *  # noqa: F403
from oarlock.fluid.layers._tagging import *  # noqa: F403
from oarlock.fluid.layers._tensors import *  # noqa: F403

globals().update(vars(_generated))
if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...


# Scripts reach layers through Fluid's submodules too, and its releases moved layers between them.
nn = io = ops = tensor = loss = control_flow = _sys.modules[__name__]
metric_op = sequence_lod = learning_rate_scheduler = nn
