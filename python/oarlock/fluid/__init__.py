"""PaddlePaddle's Fluid API, versions 1.5 to 1.8."""

import sys as _sys

from oarlock._compat.lacking import explain_lacking_names as _explain_lacking_names
from oarlock.fluid import (
    average,
    backward,
    clip,
    compiler,
    contrib,
    core,
    data_feeder,
    dataset,
    executor,
    framework,
    initializer,
    io,
    layer_helper,
    layers,
    lod_tensor,
    metrics,
    nets,
    optimizer,
    param_attr,
    profiler,
    reader,
    regularizer,
    transpiler,
    unique_name,
)
from oarlock.fluid._hints import device_guard, memory_optimize, release_memory
from oarlock.fluid.backward import append_backward, gradients
from oarlock.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy, ParallelExecutor
from oarlock.fluid.core import CPUPlace, CUDAPlace, LoDTensor, Scope, Tensor, is_compiled_with_cuda
from oarlock.fluid.data_feeder import DataFeeder
from oarlock.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from oarlock.fluid.executor import Executor, global_scope, scope_guard
from oarlock.fluid.framework import (
    Program,
    Variable,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    get_flags,
    in_dygraph_mode,
    name_scope,
    program_guard,
    require_version,
    set_flags,
)
from oarlock.fluid.input import data, embedding, one_hot
from oarlock.fluid.io import load, load_program_state, save, set_program_state
from oarlock.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from oarlock.fluid.param_attr import ParamAttr
from oarlock.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig

# Of the submodules only those that Fluid lists, since `import *` would hide a script's own `reader` or `metrics`.
__all__ = [
    "BuildStrategy",
    "CPUPlace",
    "CUDAPlace",
    "CompiledProgram",
    "DataFeeder",
    "DatasetFactory",
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "ExecutionStrategy",
    "Executor",
    "InMemoryDataset",
    "LoDTensor",
    "ParallelExecutor",
    "ParamAttr",
    "Program",
    "QueueDataset",
    "Scope",
    "Tensor",
    "Variable",
    "append_backward",
    "backward",
    "clip",
    "contrib",
    "cpu_places",
    "create_lod_tensor",
    "create_random_int_lodtensor",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "embedding",
    "get_flags",
    "global_scope",
    "gradients",
    "in_dygraph_mode",
    "initializer",
    "io",
    "is_compiled_with_cuda",
    "layers",
    "load",
    "load_program_state",
    "memory_optimize",
    "name_scope",
    "nets",
    "one_hot",
    "optimizer",
    "profiler",
    "program_guard",
    "regularizer",
    "release_memory",
    "require_version",
    "save",
    "scope_guard",
    "set_flags",
    "set_program_state",
    "transpiler",
    "unique_name",
]

_explain_lacking_names(_sys.modules[__name__])
