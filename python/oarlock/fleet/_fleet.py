"""The object behind `oarlock.fleet`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import fluid
from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fleet import _collective
from oarlock.fleet.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from oarlock.fleet.strategy import DistributedStrategy
from oarlock.fluid._auc import area_under_curve
from oarlock.fluid._program import Program, name_of
from oarlock.fluid._server import server_program
from oarlock.fluid._trainer import Trainer
from oarlock.fluid.compiler import _program_or_default
from oarlock.fluid.transpiler import DistributeTranspilerConfig


class Fleet:
    def __init__(self) -> None:
        self.main_program: Program | None = None
        self.startup_program: Program | None = None
        self._role_maker: RoleMakerBase | None = None
        self._trainer: Trainer | None = None
        self._load_from = ""

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        """Finds this process's role; by default in the environment. It reaches no other process yet."""
        role = PaddleCloudRoleMaker() if role_maker is None else role_maker
        if not isinstance(role, RoleMakerBase):
            raise TypeError(f"expected a role maker, but got {type(role).__name__}")
        role.generate_role()
        role._collective = self
        self._role_maker, self._trainer, self._load_from = role, None, ""
        self.main_program = self.startup_program = None
        if role.is_worker():
            self._trainer = Trainer.of_process(role.worker_index(), role.worker_num(), role.get_pserver_endpoints())

    @property
    def _role(self) -> RoleMakerBase:
        if self._role_maker is None:
            raise Error("call fleet.init first")
        return self._role_maker

    def _as_trainer(self, call: str) -> Trainer:
        if not self._role.is_worker() or self._trainer is None:
            raise Error(f"fleet.{call} is for trainers, and this process is a server")
        return self._trainer

    def is_worker(self) -> bool:
        return self._role.is_worker()

    def is_server(self) -> bool:
        return self._role.is_server()

    def is_first_worker(self) -> bool:
        return self._role.is_first_worker()

    def worker_index(self) -> int:
        return self._role.worker_index()

    def worker_num(self) -> int:
        return self._role.worker_num()

    def server_index(self) -> int:
        return self._role.server_index()

    def server_num(self) -> int:
        return self._role.server_num()

    def worker_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role.get_pserver_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def split_files(self, files: Sequence[str]) -> list[str]:
        """This trainer's run of the list. The first trainers get one more if it does not divide evenly."""
        if not isinstance(files, list | tuple):
            raise TypeError(f"expected a list of files, but got {type(files).__name__}")
        size, extra = divmod(len(files), self.worker_num())
        rank = self.worker_index()
        first = rank * size + min(rank, extra)
        return list(files[first : first + size + (rank < extra)])

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> TranspilerOptimizer:
        """`strategy` comes from StrategyFactory, or is a DistributeTranspilerConfig. The default is sync."""
        return TranspilerOptimizer(optimizer, strategy)

    def _distribute(self, main: Program, startup: Program, config: DistributeTranspilerConfig) -> None:
        mode = config._mode(config.sync_mode)
        if self.is_worker():
            self._as_trainer("minimize").distribute(main, startup, mode, config.geo_sgd_need_push_nums)
            self.main_program, self.startup_program = main, startup
        else:
            self.main_program, self.startup_program = self._server_program(), Program()

    def _server_program(self) -> Program:
        role = self._role
        return server_program(role.get_pserver_endpoints(), role.server_index(), role.worker_num(), self._load_from)

    def init_server(self, model_dir: str | os.PathLike[str] | None = None) -> None:
        """With a saved folder, or a root of checkpoints, the servers start from it instead of from first values."""
        if self.is_worker() and self._role.get_pserver_endpoints():
            raise Error("fleet.init_server is for servers, and this process is a trainer")
        self._load_from = os.path.abspath(model_dir) if model_dir else ""
        if self._load_from and not os.path.isdir(self._load_from):
            raise ValueError(f"cannot start from {self._load_from}: there is no such folder")
        if self._trainer is not None:
            self._trainer.load_embedded_from(self._load_from)
        else:
            self.main_program = self._server_program()

    def run_server(self) -> None:
        """Serves until every trainer has finished. Raises if the job fails."""
        if not self.is_server():
            raise Error("fleet.run_server is for servers, and this process is a trainer")
        fluid.Executor().run(self._server_program())

    def init_worker(self) -> None:
        """Waits for the servers."""
        trainer = self._as_trainer("init_worker")
        if self._role.get_pserver_endpoints():
            trainer.client().join()

    def stop_worker(self) -> None:
        """Tells the servers that this trainer is done. From then on, every program runs in this process alone."""
        if self.is_worker():
            self._as_trainer("stop_worker").close()

    def _program(self, call: str, main_program: Any) -> Program:
        if self._as_trainer(call).closed:
            raise Error(f"fleet.{call} needs the servers, so it must come before fleet.stop_worker")
        program = self.main_program if main_program is None else main_program
        if program is None:
            raise Error(f"fleet.{call} needs a distributed program: call minimize first")
        return _program_or_default(program)

    def save_persistables(self, executor: Any, dirname: Any, main_program: Any = None) -> None:
        """Saves one consistent cut of the servers, with this trainer's own state. Any one trainer may call it."""
        fluid.io.save_persistables(executor, dirname, self._program("save_persistables", main_program))

    def load_persistables(self, executor: Any, dirname: Any, main_program: Any = None, strict: bool = True) -> Any:
        """Loads onto the live servers, between steps. Gradients that were computed before it are dropped."""
        program = self._program("load_persistables", main_program)
        return fluid.io.load_persistables(executor, dirname, program, strict=strict)

    def save_inference_model(
        self,
        executor: Any,
        dirname: Any,
        feeded_var_names: Sequence[str],
        target_vars: Any,
        main_program: Any = None,
        export_for_deployment: bool = True,
        *,
        row_dtype: Any = "float32",
    ) -> None:
        """Exports a model that needs no servers."""
        program = self._program("save_inference_model", main_program)
        fluid.io.save_inference_model(
            dirname,
            feeded_var_names,
            target_vars,
            executor,
            program,
            export_for_deployment=export_for_deployment,
            row_dtype=row_dtype,
        )

    def shrink(
        self,
        max_idle_steps: int | None = None,
        *,
        decay: float = 1.0,
        min_score: float = 0.0,
        show_weight: float = 0.1,
        click_weight: float = 1.0,
    ) -> int:
        """Drops rows from every hash table, as `oarlock.table(name).shrink` does from one, and returns how many.

        Every trainer calls it, and it happens once, between steps. Scores count only in tables made with `click`.
        """
        trainer = self._as_trainer("shrink")
        client, tables = trainer.client(), list(trainer.hash_tables().values())
        scores = {"decay": decay, "min_score": min_score, "show_weight": show_weight, "click_weight": click_weight}
        by_score = decay != 1 or min_score != 0
        if not tables or (by_score and not any(table._rows().scored for table in tables)):
            lacking = "none that counts shows and clicks: give sparse_embedding `click`" if tables else "none"
            raise Error(f"fleet.shrink is for hash tables, and this model has {lacking}")
        if max_idle_steps is None and not by_score:
            raise ValueError("fleet.shrink needs a rule: max_idle_steps, or decay and min_score")

        def drop() -> int:
            return sum(table.shrink(max_idle_steps, **(scores if table._rows().scored else {})) for table in tables)

        return _collective.once(client, f"shrink({max_idle_steps}, {scores})", drop)

    def barrier_worker(self) -> None:
        """Waits until every trainer has called it, or has finished. Sync steps go on without those who wait."""
        self._as_trainer("barrier_worker").client().all_gather("barrier_worker", b"")

    def all_reduce_worker(self, input: Any, output: Any = None, mode: str = "sum") -> np.ndarray:
        """The "sum", "max" or "min" of every trainer's `input`. It also fills `output`, an array or a list."""
        result = _collective.all_reduce(
            self._as_trainer("all_reduce_worker").client(), "all_reduce_worker", input, mode
        )
        if isinstance(output, list):
            output[:] = result.tolist()
        elif output is not None:
            np.copyto(output, result)
        return result

    def global_auc(self, stat_pos: Any, stat_neg: Any, scope: Any = None, reset: bool = False) -> float:
        """The AUC over all trainers, each of which must call it. It takes the last two states of `layers.auc`.

        With `reset`, the counts then start again from zero.
        """
        client = self._as_trainer("global_auc").client()
        variables = [(scope or fluid.global_scope()).find_var(name_of(state)) for state in (stat_pos, stat_neg)]
        if any(variable is None or not variable._is_initialized() for variable in variables):
            raise Error(f"the scope has no counts named {name_of(stat_pos)} and {name_of(stat_neg)}")
        counts = [np.array(variable.get_tensor()) for variable in variables]
        totals = [_collective.all_reduce(client, "global_auc", own, "sum") for own in counts]
        if reset:
            for variable, own in zip(variables, counts):
                variable.get_tensor().set(np.zeros_like(own))
        return area_under_curve(totals[0], totals[1], undefined=0.5)


class TranspilerOptimizer:
    """An optimizer whose updates run on the servers."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        if not isinstance(optimizer, fluid.optimizer.Optimizer):
            raise TypeError(f"expected an optimizer, but got {type(optimizer).__name__}")
        if not isinstance(strategy, DistributedStrategy | DistributeTranspilerConfig | None):
            raise TypeError(f"expected a strategy or a DistributeTranspilerConfig, but got {type(strategy).__name__}")
        self._optimizer = optimizer
        self._strategy = strategy or DistributedStrategy()
        self._startup: Program | None = None

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Any:
        self._startup = startup_program
        return self._optimizer.backward(loss, startup_program, parameter_list, no_grad_set, callbacks)

    def apply_gradients(self, params_grads: Any) -> Any:
        ops = self._optimizer.apply_gradients(params_grads)
        self._distribute(fluid.default_main_program(), self._startup)
        return ops

    def minimize(
        self,
        loss: Any,
        scopes: Any = None,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        """Sets `fleet.main_program` and `fleet.startup_program`. `scopes` is ignored."""
        result = self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
        self._distribute(loss.block.program, startup_program)
        return result

    def _distribute(self, main: Program, startup: Program | None) -> None:
        config = self._strategy
        if isinstance(config, DistributedStrategy):
            if config.get_debug_opt().get("dump_fields") or config.get_debug_opt().get("dump_param"):
                warn("Oarlock writes no dumps for set_debug_opt; fetch the variables instead")
            config = config.get_program_config()
        fleet._distribute(main, startup or fluid.default_startup_program(), config)


fleet = Fleet()
