"""Strategies choose how trainers and servers keep in step. docs/clusters.md compares the four."""

from __future__ import annotations

from typing import Any

from oarlock.fluid.compiler import BuildStrategy, ExecutionStrategy
from oarlock.fluid.transpiler import DistributeTranspilerConfig

__all__ = [
    "AsyncStrategy",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "ServerRuntimeConfig",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
]


class TrainerRuntimeConfig:
    """Tunes the queues of Fluid's communicator. Oarlock has none, and ignores it."""

    def __init__(self) -> None:
        self.runtime_configs: dict[str, Any] = {}


class ServerRuntimeConfig:
    """Sizes the thread pools of Fluid's server. Oarlock ignores it."""

    _rpc_send_thread_num = 12
    _rpc_get_thread_num = 12
    _rpc_prefetch_thread_num = 12


def _updated(current: Any, config: Any) -> Any:
    """`config` itself, or `current` with the settings of a dict."""
    if isinstance(config, type(current)):
        return config
    if not isinstance(config, dict):
        raise TypeError(f"expected a dict or a {type(current).__name__}, but got {type(config).__name__}")
    for key, value in config.items():
        if not hasattr(current, key):
            raise ValueError(f"{type(current).__name__} has no setting {key!r}")
        setattr(current, key, value)
    return current


class DistributedStrategy:
    def __init__(self) -> None:
        self._program_config = DistributeTranspilerConfig()
        self._trainer_runtime_config = TrainerRuntimeConfig()
        self._server_runtime_config = ServerRuntimeConfig()
        self._execute_strategy = ExecutionStrategy()
        self._build_strategy = BuildStrategy()
        self._debug_opt: dict[str, Any] | None = None

    def get_program_config(self) -> DistributeTranspilerConfig:
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        self._program_config = _updated(self._program_config, config)

    def get_trainer_runtime_config(self) -> TrainerRuntimeConfig:
        return self._trainer_runtime_config

    def set_trainer_runtime_config(self, config: Any) -> None:
        if isinstance(config, dict):
            self._trainer_runtime_config.runtime_configs.update(config)
        else:
            self._trainer_runtime_config = _updated(self._trainer_runtime_config, config)

    def get_server_runtime_config(self) -> ServerRuntimeConfig:
        return self._server_runtime_config

    def set_server_runtime_config(self, config: Any) -> None:
        self._server_runtime_config = _updated(self._server_runtime_config, config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        self._execute_strategy = _updated(self._execute_strategy, config)

    def get_build_strategy(self) -> BuildStrategy:
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        self._build_strategy = _updated(self._build_strategy, config)

    def get_debug_opt(self) -> dict[str, Any]:
        return dict(self._debug_opt or {})

    def set_debug_opt(self, opt_info: dict[str, Any] | None) -> None:
        """Fluid dumps the named variables to files. Oarlock does not, and warns of it in `minimize`."""
        self._debug_opt = opt_info


class SyncStrategy(DistributedStrategy):
    """One update for each step of all the trainers, with the mean of their gradients."""


class AsyncStrategy(DistributedStrategy):
    """Each trainer's gradients are applied as they come."""

    def __init__(self) -> None:
        super().__init__()
        self._program_config.sync_mode = False


class HalfAsyncStrategy(AsyncStrategy):
    """Trainers step together, and each one's gradients are applied, not averaged."""

    def __init__(self) -> None:
        super().__init__()
        self._program_config.half_async = True


class GeoStrategy(AsyncStrategy):
    """Each trainer trains its own copy, and trades changes with the servers every `update_frequency` steps."""

    def __init__(self, update_frequency: int = 100) -> None:
        super().__init__()
        self._program_config.geo_sgd_mode = True
        self._program_config.geo_sgd_need_push_nums = update_frequency


class StrategyFactory:
    @staticmethod
    def create_sync_strategy() -> SyncStrategy:
        return SyncStrategy()

    @staticmethod
    def create_half_async_strategy() -> HalfAsyncStrategy:
        return HalfAsyncStrategy()

    @staticmethod
    def create_async_strategy() -> AsyncStrategy:
        return AsyncStrategy()

    @staticmethod
    def create_geo_strategy(update_frequency: int = 100) -> GeoStrategy:
        return GeoStrategy(update_frequency)


def __dir__() -> list[str]:
    return __all__
