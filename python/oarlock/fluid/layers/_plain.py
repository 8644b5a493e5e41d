"""A function for each op that declares a `layer`, whose grammar is in _from_schema.py.

scripts/list_layer_types.py describes them to type checkers in _plain.pyi.
"""

from oarlock import _core
from oarlock.fluid.layers._from_schema import generate

_layers = {layer.__name__: layer for layer in map(generate, filter(_core.op_layer, _core.op_types()))}
__all__ = sorted(_layers)
globals().update(_layers)
