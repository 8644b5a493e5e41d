"""Fluid's layers: functions that append ops to the default main program and return their results."""

import sys as _sys
import typing as _typing

from oarlock.fluid.layers import utils as utils
from oarlock.fluid.layers._arrays import *  # noqa: F403
from oarlock.fluid.layers._branches import *  # noqa: F403
from oarlock.fluid.layers._cells import *  # noqa: F403
from oarlock.fluid.layers._debugging import *  # noqa: F403
from oarlock.fluid.layers._decoding import *  # noqa: F403
from oarlock.fluid.layers._detection import *  # noqa: F403
from oarlock.fluid.layers._images import *  # noqa: F403
from oarlock.fluid.layers._inputs import *  # noqa: F403
from oarlock.fluid.layers._loops import *  # noqa: F403
from oarlock.fluid.layers._losses import *  # noqa: F403
from oarlock.fluid.layers._lstm_gru import *  # noqa: F403
from oarlock.fluid.layers._math import *  # noqa: F403
from oarlock.fluid.layers._metrics import *  # noqa: F403
from oarlock.fluid.layers._networks import *  # noqa: F403
from oarlock.fluid.layers._normalization import *  # noqa: F403
from oarlock.fluid.layers._plain import *  # noqa: F403
from oarlock.fluid.layers._python import *  # noqa: F403
from oarlock.fluid.layers._readers import *  # noqa: F403
from oarlock.fluid.layers._recurrences import *  # noqa: F403
from oarlock.fluid.layers._sampled_losses import *  # noqa: F403
from oarlock.fluid.layers._schedules import *  # noqa: F403
from oarlock.fluid.layers._sequences import *  # noqa: F403
from oarlock.fluid.layers._shapes import *  # noqa: F403
from oarlock.fluid.layers._tagging import *  # noqa: F403
from oarlock.fluid.layers._tensors import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # A type checker follows the stars above.
    # No modules, or `from fluid.layers import *` would hide a script's own `io`.
    __all__ = sorted(name for name, member in globals().items() if name[0] != "_" and callable(member))

# Scripts reach layers through Fluid's submodules too, and its releases moved layers between them.
if _typing.TYPE_CHECKING:
    from oarlock.fluid import layers as _self
else:
    _self = _sys.modules[__name__]
nn = io = ops = tensor = loss = control_flow = detection = metric_op = sequence_lod = learning_rate_scheduler = _self
