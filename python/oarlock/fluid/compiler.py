"""Data parallelism inside one process: `CPU_NUM` replicas share each batch, and their gradients are averaged."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from oarlock.errors import Error
from oarlock.fluid.core import CPUPlace, CUDAPlace, Scope
from oarlock.fluid.framework import Program, cpu_places, cuda_places, default_main_program

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy", "ParallelExecutor"]


class _Strategy:
    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        super().__setattr__(name, value)


class ExecutionStrategy(_Strategy):
    """Fluid's scheduling settings. None can change results, and all are ignored."""

    num_threads = 0
    use_cuda = False
    allow_op_delay = False
    num_iteration_per_drop_scope = 100
    num_iteration_per_run = 1
    use_experimental_executor = False
    use_thread_barrier = False


class BuildStrategy(_Strategy):
    """Fluid's graph settings. Replicas always average their gradients; the rest is ignored."""

    class ReduceStrategy(enum.Enum):
        AllReduce = 0
        Reduce = 1

    class GradientScaleStrategy(enum.Enum):
        CoeffNumDevice = 0
        One = 1
        Customized = 2

    reduce_strategy = ReduceStrategy.AllReduce
    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    async_mode = False
    cache_runtime_context = False
    debug_graphviz_path = ""
    enable_inplace = True
    enable_sequential_execution = False
    fuse_all_optimizer_ops = False
    fuse_all_reduce_ops = False
    fuse_bn_act_ops = False
    fuse_broadcast_ops = False
    fuse_elewise_add_act_ops = False
    fuse_relu_depthwise_conv = False
    is_distribution = False
    memory_optimize = None
    num_trainers = 1
    remove_unnecessary_lock = True
    trainer_id = 0
    trainers_endpoints: Sequence[str] = ()


class CompiledProgram:
    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"expected a Program, but got {type(program_or_graph).__name__}")
        self._program = program_or_graph
        self._build_strategy = build_strategy
        self._place_count: int | None = 1  # None leaves it to the executor's kind of place.

    def _replicas_on(self, place: CPUPlace | CUDAPlace) -> int:
        return self._place_count or len(cuda_places() if isinstance(place, CUDAPlace) else cpu_places())

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: CompiledProgram | None = None,
        places: Sequence[CPUPlace | CUDAPlace] | CPUPlace | CUDAPlace | None = None,
    ) -> CompiledProgram:
        """One replica for each of `places`. All run on the executor's own place, so several GPUs give Fluid's results
        but the speed of one. They share the scope's parameters, so `share_vars_from` is ignored.
        """
        strategy = build_strategy or self._build_strategy or BuildStrategy()
        if strategy.gradient_scale_strategy != BuildStrategy.GradientScaleStrategy.CoeffNumDevice:
            raise Error(
                "Oarlock's replicas always average their gradients: scale the loss, not gradient_scale_strategy"
            )
        if loss_name is not None:
            self._program.global_block().var(loss_name)
        self._place_count = 1 if isinstance(places, CPUPlace | CUDAPlace) else len(places or ()) or None
        return self


def _program_or_default(program: Program | CompiledProgram | None) -> Program:
    if isinstance(program, CompiledProgram):
        return program._program
    if program is not None and not isinstance(program, Program):
        raise TypeError(f"expected a Program or a CompiledProgram, but got {type(program).__name__}")
    return default_main_program() if program is None else program


class ParallelExecutor:
    """The older spelling of an Executor with a data-parallel CompiledProgram.

    `num_trainers` and `trainer_id` are ignored: a cluster is set up by fleet or the transpiler.
    """

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        from oarlock.fluid.executor import Executor, global_scope

        self._compiled = CompiledProgram(main_program or default_main_program())
        self._compiled.with_data_parallel(loss_name, build_strategy, exec_strategy)
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()
        self._executor = Executor(cuda_places()[0] if use_cuda else CPUPlace())

    @property
    def device_count(self) -> int:
        return self._compiled._replicas_on(self._executor.place)

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> list[Any]:
        feed = feed_dict if feed is None else feed
        return self._executor.run(self._compiled, feed, fetch_list, scope=self._scope, return_numpy=return_numpy)

    def drop_local_exe_scopes(self) -> None:
        """Frees the replicas' working memory. The next run makes it anew."""
        self._compiled._program._compiled.pop(self._scope, None)
