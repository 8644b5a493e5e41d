"""Where each of PaddlePaddle's names lives in Oarlock.

"module" makes the Paddle path a module with the same contents, submodules included, so only the paths that differ are
listed. "module:name" is one object, and "module:" is the module itself as an object. Parents of listed paths exist.
"""

_FLEET = "paddle.fluid.incubate.fleet"
_TRANSPILER_FLEET = f"{_FLEET}.parameter_server.distribute_transpiler"

ALIASES = {
    "paddle.__version__": "oarlock._compat.version:full_version",
    "paddle.version": "oarlock._compat.version",
    "paddle.batch": "oarlock.reader:batch",
    "paddle.reader": "oarlock.reader",
    "paddle.reader.decorator": "oarlock.reader",
    "paddle.dataset.common": "oarlock._compat.download",
    "paddle.distributed.launch_ps": "oarlock._cli.launch_ps",
    "paddle.fluid": "oarlock.fluid",
    "paddle.fluid.parallel_executor": "oarlock.fluid.compiler",
    "paddle.fluid.transpiler.distribute_transpiler": "oarlock.fluid.transpiler",
    "paddle.fluid.incubate.data_generator": "oarlock.data_generator",
    f"{_FLEET}.base.role_maker": "oarlock.fleet.role_maker",
    _TRANSPILER_FLEET: "oarlock.fleet",
    f"{_TRANSPILER_FLEET}.fleet": "oarlock.fleet:",
    f"{_TRANSPILER_FLEET}.distributed_strategy": "oarlock.fleet.strategy",
}
