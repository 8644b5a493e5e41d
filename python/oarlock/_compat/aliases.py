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
    "paddle.fluid.layers.control_flow": "oarlock.fluid.layers",
    "paddle.fluid.layers.io": "oarlock.fluid.layers",
    "paddle.fluid.layers.learning_rate_scheduler": "oarlock.fluid.layers",
    "paddle.fluid.layers.loss": "oarlock.fluid.layers",
    "paddle.fluid.layers.metric_op": "oarlock.fluid.layers",
    "paddle.fluid.layers.nn": "oarlock.fluid.layers",
    "paddle.fluid.layers.ops": "oarlock.fluid.layers",
    "paddle.fluid.layers.sequence_lod": "oarlock.fluid.layers",
    "paddle.fluid.layers.tensor": "oarlock.fluid.layers",
    "paddle.fluid.parallel_executor": "oarlock.fluid.compiler",
    "paddle.fluid.transpiler.distribute_transpiler": "oarlock.fluid.transpiler",
    "paddle.fluid.incubate.data_generator": "oarlock.data_generator",
    f"{_FLEET}.base.role_maker": "oarlock.fleet.role_maker",
    _TRANSPILER_FLEET: "oarlock.fleet",
    f"{_TRANSPILER_FLEET}.fleet": "oarlock.fleet:",
    f"{_TRANSPILER_FLEET}.DistributeTranspilerConfig": "oarlock.fluid.transpiler:DistributeTranspilerConfig",
    f"{_TRANSPILER_FLEET}.StrategyFactory": "oarlock.fleet.strategy:StrategyFactory",
    f"{_TRANSPILER_FLEET}.distributed_strategy": "oarlock.fleet.strategy",
}
