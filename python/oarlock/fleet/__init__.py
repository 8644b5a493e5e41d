"""Training on parameter servers. This module stands for Fluid's `fleet` object: `fleet.init`, `fleet.main_program`."""

from typing import TYPE_CHECKING

from oarlock._compat.lacking import lacking
from oarlock.fleet import role_maker, strategy
from oarlock.fleet._fleet import TranspilerOptimizer
from oarlock.fleet._fleet import fleet as _object
from oarlock.fleet.role_maker import PaddleCloudRoleMaker, Role, UserDefinedRoleMaker
from oarlock.fleet.strategy import (
    AsyncStrategy,
    DistributedStrategy,
    GeoStrategy,
    HalfAsyncStrategy,
    ServerRuntimeConfig,
    StrategyFactory,
    SyncStrategy,
    TrainerRuntimeConfig,
)
from oarlock.fluid import DistributeTranspilerConfig, Program

__all__ = [
    "AsyncStrategy",
    "DistributeTranspilerConfig",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "PaddleCloudRoleMaker",
    "Role",
    "ServerRuntimeConfig",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
    "TranspilerOptimizer",
    "UserDefinedRoleMaker",
    "all_reduce_worker",
    "barrier_worker",
    "distributed_optimizer",
    "global_auc",
    "init",
    "init_server",
    "init_worker",
    "is_first_worker",
    "is_server",
    "is_worker",
    "load_persistables",
    "main_program",
    "run_server",
    "save_inference_model",
    "save_persistables",
    "server_endpoints",
    "server_index",
    "server_num",
    "shrink",
    "split_files",
    "startup_program",
    "stop_worker",
    "worker_endpoints",
    "worker_index",
    "worker_num",
]

all_reduce_worker = _object.all_reduce_worker
barrier_worker = _object.barrier_worker
distributed_optimizer = _object.distributed_optimizer
global_auc = _object.global_auc
init = _object.init
init_server = _object.init_server
init_worker = _object.init_worker
is_first_worker = _object.is_first_worker
is_server = _object.is_server
is_worker = _object.is_worker
load_persistables = _object.load_persistables
run_server = _object.run_server
save_inference_model = _object.save_inference_model
save_persistables = _object.save_persistables
server_endpoints = _object.server_endpoints
server_index = _object.server_index
server_num = _object.server_num
shrink = _object.shrink
split_files = _object.split_files
stop_worker = _object.stop_worker
worker_endpoints = _object.worker_endpoints
worker_index = _object.worker_index
worker_num = _object.worker_num

if TYPE_CHECKING:
    main_program: Program
    startup_program: Program
else:

    def __getattr__(name):
        """What changes as the job goes on."""
        if name not in ("main_program", "startup_program", "_role_maker"):
            raise AttributeError(lacking(f"fleet.{name}"))
        return getattr(_object, name)


def __dir__() -> list[str]:
    return [*__all__, "role_maker", "strategy"]
