"""The way to distribute a program that came before fleet."""

from __future__ import annotations

from typing import Any

from oarlock.errors import Error
from oarlock.fluid._server import server_program
from oarlock.fluid._trainer import Trainer
from oarlock.fluid.framework import Program, default_main_program, default_startup_program

__all__ = ["DistributeTranspiler", "DistributeTranspilerConfig", "HashName", "RoundRobin"]


class RoundRobin:
    """A value for `split_method`."""


class HashName:
    """A value for `split_method`."""


class DistributeTranspilerConfig:
    """`sync_mode`, `half_async`, `geo_sgd_mode` and `geo_sgd_need_push_nums` choose the mode.

    The other settings say how Fluid cuts and sends variables. They cannot change results, and are ignored.
    """

    sync_mode = True
    half_async = False
    geo_sgd_mode = False
    geo_sgd_need_push_nums = 100
    mode = "pserver"
    enable_dc_asgd = False

    slice_var_up = True
    split_method = None
    min_block_size = 8192
    print_log = False
    wait_port = True
    runtime_split_send_recv = False
    completely_not_async = False

    def _mode(self, sync_mode: bool) -> str:
        if self.mode != "pserver":
            raise Error(f"Oarlock trains with parameter servers; it has no mode {self.mode!r}")
        if self.enable_dc_asgd:
            raise Error("Oarlock has no delay compensation (enable_dc_asgd); OARLOCK_MAX_STALENESS bounds the delay")
        if self.geo_sgd_mode:
            if not isinstance(self.geo_sgd_need_push_nums, int) or self.geo_sgd_need_push_nums < 1:
                raise ValueError(f"geo mode needs a whole number of steps, not {self.geo_sgd_need_push_nums!r}")
            return "geo"
        if sync_mode or self.completely_not_async:
            return "sync"
        return "half_async" if self.half_async else "async"


class DistributeTranspiler:
    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        self._main: Program | None = None

    def transpile(
        self,
        trainer_id: int,
        program: Program | None = None,
        pservers: str = "127.0.0.1:6174",
        trainers: int = 1,
        sync_mode: bool = True,
        startup_program: Program | None = None,
        current_endpoint: str = "127.0.0.1:6174",
    ) -> None:
        """Ties the two programs to the servers. `current_endpoint` is ignored."""
        self._endpoints = [endpoint.strip() for endpoint in pservers.split(",") if endpoint.strip()]
        if not self._endpoints:
            raise Error("pservers must list the servers, as in '127.0.0.1:6174,127.0.0.1:6175'")
        self._trainers = int(trainers)
        main, startup = program or default_main_program(), startup_program or default_startup_program()
        self._trainer = Trainer.of_process(int(trainer_id), self._trainers, self._endpoints)
        self._trainer.distribute(main, startup, self.config._mode(sync_mode), self.config.geo_sgd_need_push_nums)
        self._main = main

    def get_trainer_program(self, wait_port: bool = True) -> Program:
        """`wait_port` is ignored: the first run waits for the servers."""
        if self._main is None:
            raise Error("call transpile first")
        return self._main

    def get_pserver_program(self, endpoint: str) -> Program:
        """A program with no ops. Running it serves until the trainers have finished."""
        self.get_trainer_program()
        if endpoint not in self._endpoints:
            raise Error(f"{endpoint!r} is not one of the servers {self._endpoints}")
        return server_program(self._endpoints, self._endpoints.index(endpoint), self._trainers)

    def get_startup_program(self, endpoint: str, pserver_program: Any = None, startup_program: Any = None) -> Program:
        """An empty program: a server makes its variables when trainer 0 describes them."""
        self.get_trainer_program()
        return Program()

    def get_pserver_programs(self, endpoint: str) -> tuple[Program, Program]:
        return self.get_pserver_program(endpoint), self.get_startup_program(endpoint)
