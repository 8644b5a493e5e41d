"""Running programs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fluid import _cluster, _dataset_loop, _flags, _replicas
from oarlock.fluid._dataset_loop import Progress
from oarlock.fluid._dtypes import convert_dtype
from oarlock.fluid._feed_values import as_array
from oarlock.fluid._program import name_of, names_of
from oarlock.fluid.compiler import CompiledProgram, _program_or_default
from oarlock.fluid.core import CPUPlace, CUDAPlace, LoDTensor, Scope
from oarlock.fluid.framework import Program

__all__ = ["Executor", "FetchHandler", "Progress", "global_scope", "scope_guard"]

# Each keeps a step's memory, so a script that fetches something new every time must not pile them up.
_MOST_PLANS = 8

_scope = Scope()


def global_scope() -> Scope:
    return _scope


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes this the global scope inside the block."""
    global _scope
    if not isinstance(scope, Scope):
        raise TypeError(f"expected a Scope, but got {type(scope).__name__}")
    previous, _scope = _scope, scope
    try:
        yield
    finally:
        _scope = previous


class FetchHandler:
    """Subclass it to watch variables during `train_from_dataset`: `handler` gets their values every `period_secs`.

    Given a dict from labels to Variables, it gets a dict. Given a list of names, as before Fluid 1.6.2, it gets a list.
    """

    def __init__(
        self, var_dict: Any = None, period_secs: float = 60, return_np: bool = True, *, fetch_target_names: Any = None
    ) -> None:
        self.var_dict = fetch_target_names if var_dict is None else var_dict
        if self.var_dict is None:
            raise TypeError("a FetchHandler needs the variables to watch")
        self.fetch_target_names = self.var_dict
        self.period_secs = period_secs
        self.return_np = return_np

    def handler(self, res_dict: Any) -> None:
        print(f"{res_dict}\n", end="", flush=True)  # In one piece: the training threads print too.


def _checked_feed(program: Program, feed: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(feed, Mapping):
        raise TypeError(f"a feed is a dict from names to values, not {type(feed).__name__}")
    variables, checked = program.global_block().vars, {}
    for key, value in feed.items():
        name = name_of(key)
        if name not in variables:
            warn(f"the feed '{name}' is not a variable of the program, and is not used")
        elif isinstance(value, np.ndarray | LoDTensor):
            checked[name] = value
        else:
            try:
                checked[name] = as_array(value, convert_dtype(variables[name].dtype))
            except (TypeError, ValueError) as error:
                raise Error(f"the feed '{name}' is not an array of numbers: {error}") from None
    return checked


def _to_numpy(name: str, tensor: LoDTensor | list[LoDTensor]) -> Any:
    if isinstance(tensor, list):
        return [_to_numpy(name, item) for item in tensor]
    if tensor.lod():
        raise Error(f"'{name}' has sequence lengths, which a NumPy array would lose: pass return_numpy=False")
    return tensor.__array__()


class Executor:
    def __init__(self, place: CPUPlace | CUDAPlace | None = None) -> None:
        if place is not None and not isinstance(place, CPUPlace | CUDAPlace):
            raise TypeError(f"expected a place such as fluid.CPUPlace(), but got {place!r}")
        self.place = place or CPUPlace()
        self._gpu = place.get_device_id() if isinstance(place, CUDAPlace) else None
        self._closed = False

    def close(self) -> None:
        """Ends this executor's use. On a trainer, also tells the servers that it has finished."""
        self._closed = True
        if _cluster.current is not None:
            _cluster.current.close()

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Runs one step, and returns the fetched values.

        A program is always compiled once and kept, and needs no feed or fetch variable, so `use_program_cache`,
        `feed_var_name` and `fetch_var_name` are ignored.
        """
        if use_prune:
            raise Error("Oarlock has no use_prune; run program.clone(for_test=True) to leave out the updates")
        replicas = program._replicas_on(self.place) if isinstance(program, CompiledProgram) else 1
        program = self._plain_program(program)
        scope = global_scope() if scope is None else scope
        if program._serve is not None:
            program._serve(scope)
            return []
        fetches = names_of(fetch_list)
        feeds = [_checked_feed(program, each) for each in _replicas.deal(program, feed, replicas)]
        results = _step(program, scope, feeds, fetches, replicas, self._gpu)
        if not return_merged:
            convert = _to_numpy if return_numpy else lambda _, tensor: tensor
            return [[convert(name, each) for each in parts] for name, parts in zip(fetches, zip(*results))]
        tensors = [_replicas.join(parts) for parts in zip(*results)]
        return list(map(_to_numpy, fetches, tensors)) if return_numpy else tensors

    def train_from_dataset(
        self,
        program: Program | CompiledProgram | None = None,
        dataset: Any = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
        *,
        checkpoint: Any = None,
        checkpoint_steps: int | None = None,
        on_fetch: Callable[[Progress, list[np.ndarray]], object] | None = None,
    ) -> None:
        """Trains one pass over the dataset. With a CheckpointManager, saves every `checkpoint_steps` steps.

        The fetches of every `print_period`th step are printed, or else go to `on_fetch(progress, values)`.
        """
        _dataset_loop.run(
            self._gpu,
            self._plain_program(program),
            dataset,
            train=True,
            scope=global_scope() if scope is None else scope,
            thread=thread,
            debug=debug,
            fetch_list=fetch_list,
            fetch_info=fetch_info,
            print_period=print_period,
            fetch_handler=fetch_handler,
            on_fetch=on_fetch,
            checkpoint=checkpoint,
            checkpoint_steps=checkpoint_steps,
        )

    def infer_from_dataset(
        self,
        program: Program | CompiledProgram | None = None,
        dataset: Any = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
        *,
        on_fetch: Callable[[Progress, list[np.ndarray]], object] | None = None,
    ) -> None:
        """Runs one pass over the dataset, and updates no parameter."""
        _dataset_loop.run(
            self._gpu,
            self._plain_program(program),
            dataset,
            train=False,
            scope=global_scope() if scope is None else scope,
            thread=thread,
            debug=debug,
            fetch_list=fetch_list,
            fetch_info=fetch_info,
            print_period=print_period,
            fetch_handler=fetch_handler,
            on_fetch=on_fetch,
        )

    def _plain_program(self, program: Program | CompiledProgram | None) -> Program:
        if self._closed:
            raise Error("this Executor is closed")
        return _program_or_default(program)


def _step(
    program: Program, scope: Scope, feeds: list[dict[str, Any]], fetches: list[str], replicas: int, gpu: int | None
) -> list[list[LoDTensor]]:
    names = sorted(feeds[0])
    if any(sorted(each) != names for each in feeds[1:]):
        raise Error(f"every replica must be fed the same variables, but they got {[sorted(each) for each in feeds]}")
    cluster = _cluster.find(program, scope)
    key = (tuple(names), tuple(fetches), replicas, gpu, cluster, _flags.changes)
    plans = program._compiled.setdefault(scope, {})
    # Taken out while it runs, so that another thread makes its own.
    runners = plans.pop(key, None)
    if runners is None:
        desc, client = (program.desc, None) if cluster is None else (cluster.desc_for(program), cluster.client())
        runners = _core.Replicas(desc, names, fetches, scope, replicas, client, gpu)
    try:
        return runners.run([[feed[name] for name in names] for feed in feeds])
    finally:
        plans[key] = runners
        for stale in list(plans)[:-_MOST_PLANS]:
            plans.pop(stale, None)
