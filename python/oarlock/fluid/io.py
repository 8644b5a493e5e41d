"""Saving and loading, and the readers that feed a program.

A save that returns is whole and durable, and one that does not leaves the one before. A load checks every byte before
it changes anything. On a trainer, each call takes what the servers hold from them, and puts it back there. The
`executor` arguments cannot change results: values live in the global scope.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error, IoError
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage import inference, loading, pickles, variables
from oarlock.fluid._storage.loading import Catalog, Load, LoadReport
from oarlock.fluid._storage.packing import pack_tables
from oarlock.fluid._storage.places import PathLike, Place, as_text
from oarlock.fluid._storage.saving import save_folder
from oarlock.fluid._storage.variables import is_persistable
from oarlock.fluid.compiler import _program_or_default
from oarlock.fluid.executor import Executor, global_scope
from oarlock.fluid.framework import Parameter, Program, Variable
from oarlock.fluid.reader import DataLoader, PyReader
from oarlock.reader import (
    ComposeNotAligned,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)

__all__ = [
    "ComposeNotAligned",
    "DataLoader",
    "LoadReport",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "get_parameter_value",
    "get_parameter_value_by_name",
    "get_program_parameter",
    "get_program_persistable_vars",
    "is_belong_to_optimizer",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "map_readers",
    "multiprocess_reader",
    "save",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
    "set_program_state",
    "shuffle",
    "xmap_readers",
]


def is_parameter(var: Variable) -> bool:
    return isinstance(var, Parameter)


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether `save` puts it in the .pdopt file."""
    return is_persistable(var) and not is_parameter(var)


def get_program_parameter(program: Program) -> list[Variable]:
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    return list(filter(is_persistable, program.list_vars()))


def get_parameter_value(para: Variable, executor: Executor) -> np.ndarray:
    """A copy of a dense parameter's value."""
    if not is_parameter(para) or para.type != VarType.LOD_TENSOR:
        raise TypeError(f"expected a dense Parameter, but got {para!r}")
    holder = variables.holder_of(para.block.program, global_scope())
    with contextlib.closing(holder.snapshot([para.name], _core.SnapshotKind.WHOLE)) as snapshot:
        return variables.read_array(snapshot, 0)


def get_parameter_value_by_name(name: str, executor: Executor, program: Program | None = None) -> np.ndarray:
    return get_parameter_value(_program_or_default(program).global_block().var(name), executor)


def _folder(executor: Any, dirname: PathLike) -> Place:
    if isinstance(executor, str | Program):
        raise TypeError(f"expected an Executor, but got {type(executor).__name__}: are the arguments in order?")
    return Place.of(dirname)


def _file_name(filename: PathLike | None) -> str | None:
    return None if filename is None else os.path.normpath(as_text(filename))


def _base_name(filename: PathLike | None) -> str | None:
    return None if filename is None else os.path.basename(as_text(filename))


def _program_of(main_program: Program | None, given: Sequence[Variable | str] | None) -> Program:
    if main_program is None and isinstance(given, list | tuple) and given and isinstance(given[0], Variable):
        return given[0].block.program
    return _program_or_default(main_program)


def save_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Variable | str] | None = None,
    predicate: Callable[[Variable], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Saves `vars`, or those that `predicate` picks: each in a file of its name, or all in the file `filename`."""
    place, program = _folder(executor, dirname), _program_of(main_program, vars)
    chosen = variables.select(program, vars, predicate)
    if not chosen:
        warn(f"no variable is saved in {place}. Is this the right program?")
    save_folder(place, program, global_scope(), chosen, _file_name(filename), weights_only=predicate is is_parameter)


def save_params(
    executor: Executor, dirname: PathLike, main_program: Program | None = None, filename: str | None = None
) -> None:
    """Saves the parameters, without optimizer state."""
    save_vars(executor, dirname, main_program, None, is_parameter, filename)


def save_persistables(
    executor: Executor, dirname: PathLike, main_program: Program | None = None, filename: str | None = None
) -> None:
    """Saves the parameters, optimizer state, counters and the state of metrics."""
    save_vars(executor, dirname, main_program, None, is_persistable, filename)


def load_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Variable | str] | None = None,
    predicate: Callable[[Variable], bool] | None = None,
    filename: str | None = None,
    *,
    strict: bool = True,
) -> LoadReport | None:
    """Loads `vars`, or those that `predicate` picks: all of them, or none.

    With `strict=False` it loads what overlaps, leaves the rest as it is, and returns a report.
    """
    place, program = _folder(executor, dirname), _program_of(main_program, vars)
    chosen = variables.select(program, vars, predicate)
    file, weights_only = _file_name(filename), predicate is is_parameter
    report = loading.load_folder(place, place.open(), program, global_scope(), chosen, file, strict, weights_only)
    return None if strict else report


def load_params(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
    *,
    strict: bool = True,
) -> LoadReport | None:
    """Loads the parameters, as `load_vars` does. The rows of a hash table get fresh optimizer state."""
    return load_vars(executor, dirname, main_program, None, is_parameter, filename, strict=strict)


def load_persistables(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
    *,
    strict: bool = True,
) -> LoadReport | None:
    """Loads all that `save_persistables` saves, as `load_vars` does."""
    return load_vars(executor, dirname, main_program, None, is_persistable, filename, strict=strict)


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Variable | Sequence[Variable],
    executor: Executor,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
    *,
    row_dtype: Any = "float32",
) -> list[str]:
    """Saves the part of the program that computes the targets, with its weights, and returns the fetched names.

    With `export_for_deployment=False` the whole program is saved too, as `__model__.main_program`. A `row_dtype` of
    float16 or int8 makes the embedding tables smaller, on disk and in memory; only Oarlock runs such a model.
    """
    feeds = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = [target_vars] if isinstance(target_vars, Variable) else list(target_vars)
    if not all(isinstance(name, str) for name in feeds):
        raise ValueError("feeded_var_names must be a list of names")
    if not targets or not all(isinstance(target, Variable) for target in targets):
        raise ValueError("target_vars must be a list of one or more Variables")
    place, program = _folder(executor, dirname), _program_or_default(main_program)
    for_test, fetches = inference.with_fluids_outputs(program, targets)
    model = inference.export(for_test, feeds, fetches)
    model_file = _base_name(model_filename) or "__model__"
    chosen = [] if program_only else variables.select(model.clone(), None)
    packing = pack_tables(model, row_dtype)
    files = {model_file: model.desc.serialize_to_string()}
    if not export_for_deployment:
        files[model_file + ".main_program"] = program.desc.serialize_to_string()
    combined = None if program_only else _base_name(params_filename)
    save_folder(place, program, global_scope(), chosen, combined, weights_only=True, other_files=files, packing=packing)
    return fetches


def load_inference_model(
    dirname: PathLike,
    executor: Executor,
    model_filename: str | None = None,
    params_filename: str | None = None,
    pserver_endpoints: Sequence[str] | None = None,
) -> list[Any]:
    """Loads a model's weights into the global scope, and returns its program, feed names and target variables."""
    if pserver_endpoints:
        raise Error("an inference model needs no servers here: leave out pserver_endpoints")
    place = _folder(executor, dirname)
    saved, model_file = place.open(), _base_name(model_filename) or "__model__"
    content = saved.read_file(model_file)
    if content is None:
        raise IoError(f"{place} has no {model_file}; it holds {loading.listing(place.names())}")
    try:
        program = Program.parse_from_string(content)
        feeds, targets = inference.feeds_and_targets(program)
        if not targets:
            raise Error("it has no fetch op")
    except (Error, ValueError) as error:
        raise IoError(f"{place.child(model_file)} is not an inference model: {error}") from None
    if chosen := variables.select(program, None):
        wanted = loading.describe(program, chosen)
        catalog = loading.catalog_of_folder(place, saved, wanted, _base_name(params_filename))
        wanted = [each._replace(fingerprint=None) for each in wanted]
        # Into the scope alone: a model that is loaded to be run must never replace what a job's servers hold.
        load = Load(_core.ScopeState(global_scope()), wanted, catalog, weights_only=True)
        trained = inference.trained_tables(global_scope(), chosen)
        load.run(saved, global_scope())
        if trained:
            warn(
                f"the model's rows replaced those of {loading.listing(trained)}, and their optimizer state is gone."
                " To go on training, load a model inside `with fluid.scope_guard(fluid.Scope()):`"
            )
    return [program, feeds, targets]


def save(program: Program, model_path: PathLike) -> None:
    """Saves `model_path` plus .pdparams (parameters), .pdopt (other persistables) and .pdmodel (the program)."""
    folder, prefix = Place.of(model_path).parent_and_name()
    if not prefix:
        raise ValueError(f"model_path must end in a file prefix, such as {folder.child('model')}")
    pickles.save(folder, prefix, _program_or_default(program), global_scope())


def _open_any(model_path: PathLike, wanted: Sequence[Any]) -> tuple[Place, Any, Catalog]:
    """Opens the prefix of a `save`, a saved folder, or a combined file."""
    place = Place.of(model_path)
    folder, name = place.parent_and_name()
    stem, suffix = os.path.splitext(name)
    if name not in ("", ".", "..") and folder.is_folder():
        saved = _core.SavedState(folder.fs, folder.encoded)
        if catalog := pickles.catalog(folder, saved, stem if suffix in pickles.SUFFIXES else name):
            return folder, saved, catalog
        if not place.is_folder() and (name in loading.listed_files(saved) or name in folder.names()):
            return folder, saved, loading.catalog_of_folder(folder, saved, wanted, name)
    if not place.is_folder():
        raise IoError(f"there is no {place}.pdparams, and no folder or file {place}")
    saved = place.open()
    return place, saved, loading.catalog_of_folder(place, saved, wanted)


def load(
    program: Program, model_path: PathLike, executor: Executor | None = None, var_list: Sequence[Variable] | None = None
) -> None:
    """Loads the program's persistables, or `var_list`, from the prefix of a `save`, a saved folder or a combined file.

    From a folder that holds only the parameters it loads those, and says so.
    """
    program, scope = _program_or_default(program), global_scope()
    chosen = variables.select(program, var_list)
    wanted = loading.describe(program, chosen)
    _, saved, catalog = _open_any(model_path, wanted)
    state = [each.name for each in chosen if not is_parameter(each)]
    weights = [each for each in wanted if each.name not in state]
    absent: list[str] = []
    bare: list[str] = []
    if (
        var_list is None
        and Place.of(model_path).is_folder()
        and weights
        and all(w.name in catalog.stored for w in weights)
    ):
        absent = [name for name in state if name not in catalog.stored]
        bare = [w.name for w in weights if w.accumulators is not None and catalog.stored[w.name].accumulators is None]
    wanted = [w._replace(accumulators=None) if w.name in bare else w for w in wanted if w.name not in absent]
    Load(variables.holder_of(program, scope), wanted, catalog).run(saved, scope)
    if absent:
        warn(f"{catalog.where} has no {loading.listing(absent)}; these keep their values")
    if bare:
        warn(f"{catalog.where} has only the weights of {loading.listing(bare)}; their optimizer state starts afresh")


def load_program_state(model_path: PathLike, var_list: Sequence[Variable] | None = None) -> dict[str, np.ndarray]:
    """Reads the dense variables of what `load` reads, or those in `var_list`, into arrays. No scope changes."""
    program = _program_of(None, var_list)
    wanted = [] if var_list is None else loading.describe(program, variables.select(program, var_list))
    place, saved, catalog = _open_any(model_path, wanted)
    scope = _core.Scope()
    if var_list is None:
        loading.add_plain_files(place, saved, catalog)
        wanted = list(catalog.stored.values())
    if others := [each.name for each in wanted if each.kind != VarType.LOD_TENSOR]:
        warn(f"no array can hold {loading.listing(others)}; use load_vars for these")
    wanted = [each for each in wanted if each.kind == VarType.LOD_TENSOR]
    Load(_core.ScopeState(scope), wanted, catalog).run(saved, scope)
    return {each.name: np.array(scope.var(each.name).get_tensor()) for each in wanted}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Gives the program's persistables the values that `state_dict` has for them: all of those, or none."""
    program, scope = _program_or_default(program), global_scope()
    chosen = [each for each in variables.select(program, None) if each.name in state_dict]
    stored = {each.name: pickles.describe_array(each.name, np.asarray(state_dict[each.name])) for each in chosen}
    catalog = Catalog("state_dict", stored)
    Load(variables.holder_of(program, scope), loading.describe(program, chosen), catalog).run(None, scope)
    if unused := sorted(set(state_dict) - set(stored)):
        warn(f"the program has no persistable named {loading.listing(unused)}; these are not used")
