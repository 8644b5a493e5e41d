"""What a predictor is made from."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from oarlock import _core
from oarlock.errors import Error

PathLike = str | os.PathLike[str]


class AnalysisConfig:
    """`AnalysisConfig(folder)`, `AnalysisConfig(program_file, params_file)`, or a copy of another.

    The switches that choose among PaddlePaddle's own engines, logs and memory plans are remembered and change nothing.
    """

    def __init__(self, model: PathLike | AnalysisConfig | None = None, params: PathLike | None = None) -> None:
        self._folder = self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._threads = 1
        self._optimize = self._feed_fetch_ops = True
        self._specify_names = self._mkldnn = self._quiet = False
        if isinstance(model, AnalysisConfig):
            vars(self).update(vars(model))
        elif model is not None:
            self.set_model(model, params)

    def set_model(self, model: PathLike, params: PathLike | None = None) -> None:
        self._buffers = None
        if params is None:
            self._folder, self._program, self._params = os.fspath(model), "", ""
        else:
            self._folder, self._program, self._params = "", os.fspath(model), os.fspath(params)

    def set_prog_file(self, path: PathLike) -> None:
        self._program = os.fspath(path)

    def set_params_file(self, path: PathLike) -> None:
        self._params = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        """Takes the bytes of a program and of its combined file of weights, in place of files."""
        if not (0 <= program_size <= len(program) and 0 <= params_size <= len(params)):
            raise ValueError("a size is beyond the end of its buffer")
        self._buffers = bytes(program[:program_size]), bytes(params[:params_size])

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._params

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """The threads that work on one prediction: 1 unless this is called."""
        self._threads = count

    def cpu_math_library_num_threads(self) -> int:
        return self._threads

    def switch_ir_optim(self, x: bool = True) -> None:
        """Whether normalisations, biases and activations are folded into convolutions."""
        self._optimize = bool(x)

    def ir_optim(self) -> bool:
        return self._optimize

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0) -> NoReturn:
        raise Error("the predictor runs on the CPU only: call disable_gpu(), or run the model with an Executor")

    def enable_tensorrt_engine(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Error("Oarlock has no TensorRT engine")

    def disable_gpu(self) -> None:
        pass

    def use_gpu(self) -> bool:
        return False

    def tensorrt_engine_enabled(self) -> bool:
        return False

    def switch_use_feed_fetch_ops(self, x: bool = True) -> None:
        self._feed_fetch_ops = bool(x)

    def use_feed_fetch_ops_enabled(self) -> bool:
        return self._feed_fetch_ops

    def switch_specify_input_names(self, x: bool = True) -> None:
        self._specify_names = bool(x)

    def specify_input_name(self) -> bool:
        return self._specify_names

    def enable_mkldnn(self) -> None:
        self._mkldnn = True

    def mkldnn_enabled(self) -> bool:
        return self._mkldnn

    def disable_glog_info(self) -> None:
        self._quiet = True

    def glog_info_disabled(self) -> bool:
        return self._quiet

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        pass

    enable_memory_optim = switch_ir_debug = delete_pass = set_mkldnn_cache_capacity = set_mkldnn_op = _ignore
    set_optim_cache_dir = _ignore

    def _load(self) -> Any:
        if self._buffers is not None:
            return _core.Model.from_memory(*self._buffers, self._threads, self._optimize)
        if not (self._folder or self._program):
            raise Error("the config names no model: call set_model")
        files = [path and os.path.abspath(path) for path in (self._program, self._params)]
        return _core.Model.from_files(*map(os.fsencode, [self._folder, *files]), self._threads, self._optimize)
