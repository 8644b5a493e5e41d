"""The files of `fluid.save`: pickled dicts from names to arrays."""

from __future__ import annotations

import codecs
import contextlib
import io
import math
import pickle
import struct
from typing import Any

import numpy as np

from oarlock import _core
from oarlock.errors import IoError
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage import variables
from oarlock.fluid._storage.loading import Catalog, describe_stored, listed_files
from oarlock.fluid._storage.matching import Described
from oarlock.fluid._storage.places import Place, write_file
from oarlock.fluid._storage.saving import Cut
from oarlock.fluid.framework import Parameter, Program

SUFFIXES = (".pdparams", ".pdopt", ".pdmodel")
_OTHER_VARIABLES = ".pdvar."  # Then the name of a hash table or of sparse rows, which no array can hold.
_LAYER_NAMES = "StructuredToParameterName@@"


class _Dtype:
    """Stands in for NumPy's class, whose own state would let a file make an array of pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        if code not in ("b1", "i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8"):
            raise ValueError(f"it holds an array of the type {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: Any) -> None:
        self.array: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        content = content.encode("latin1") if isinstance(content, str) else content  # As Python 2 wrote it.
        self.array = np.frombuffer(content, dtype.dtype).reshape(shape, order="F" if fortran else "C")


def _encode(text: str, encoding: str) -> bytes:
    if codecs.lookup(encoding).name != "iso8859-1":
        raise ValueError(f"it asks for the codec {encoding!r}")
    return text.encode("latin1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(),
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: _Array(),
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): lambda *args: _Dtype(*args),
    ("_codecs", "encode"): _encode,
    ("__builtin__", "bytes"): lambda: b"",  # How protocol 2 spells the content of an empty array.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise ValueError(f"it asks for {module}.{name}, and only NumPy arrays are allowed")
        return _ALLOWED[module, name]


def read_arrays(content: bytes, path: object) -> dict[str, np.ndarray]:
    try:
        found = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        found.pop(_LAYER_NAMES, None)
        for name, value in found.items():
            if not isinstance(name, str) or not isinstance(value, _Array) or value.array is None:
                raise ValueError(f"its entry {name!r} is not a named array")
    except Exception as error:  # Damage makes `pickle` raise nearly anything.
        raise IoError(f"{path} is not a pickled dict of arrays: {error or type(error).__name__}") from None
    return {name: value.array for name, value in found.items()}


def _pickled(value: Any) -> bytes:
    """The opcodes that push a plain value."""
    out = io.BytesIO()
    pickler = pickle.Pickler(out, 3)
    pickler.fast = True  # No memo, whose numbers would collide among the pieces.
    pickler.dump(value)
    return out.getvalue()[2:-1]


def _write_arrays(staging: Any, file: str, cut: Cut, indices: range) -> None:
    """Streams the arrays, where `pickle.dump` needs them whole and names a module that NumPy 1 lacks."""
    entries = cut.snapshot.entries()
    sizes = {i: math.prod(entries[i].shape) * np.dtype(entries[i].dtype).itemsize for i in indices}
    staging.begin_file(file)
    staging.write(pickle.PROTO + bytes([4 if max(sizes.values(), default=0) >> 32 else 3]) + pickle.EMPTY_DICT)
    for index, size in sizes.items():
        entry = entries[index]
        opcodes = [
            _pickled(entry.name),
            pickle.GLOBAL + b"numpy.core.multiarray\n_reconstruct\n" + pickle.GLOBAL + b"numpy\nndarray\n",
            _pickled((0,)) + _pickled(b"b") + pickle.TUPLE3 + pickle.REDUCE,
            pickle.MARK + _pickled(1) + _pickled(tuple(entry.shape)),
            pickle.GLOBAL + b"numpy\ndtype\n" + _pickled((np.dtype(entry.dtype).str[1:], False, True)) + pickle.REDUCE,
            _pickled((3, np.dtype(entry.dtype).str[0], None, None, None, -1, -1, 0)) + pickle.BUILD + _pickled(False),
            pickle.BINBYTES8 + struct.pack("<Q", size) if size >> 32 else pickle.BINBYTES + struct.pack("<I", size),
        ]
        staging.write(b"".join(opcodes))
        while piece := cut.snapshot.next(index):
            staging.write(piece)
        staging.write(pickle.TUPLE + pickle.BUILD + pickle.SETITEM)
    staging.write(pickle.STOP)
    staging.end_file([_core.VariableRecord(entries[i], cut.fingerprints[i]) for i in indices], True)


def save(folder: Place, prefix: str, program: Program, scope: Any) -> None:
    chosen = variables.select(program, None)
    tensors = [each for each in chosen if each.type == VarType.LOD_TENSOR]
    parameters = [each for each in tensors if isinstance(each, Parameter)]
    state = [each for each in tensors if not isinstance(each, Parameter)]
    others = [each for each in chosen if each.type != VarType.LOD_TENSOR]

    def fill(staging: Any) -> None:
        _write_arrays(staging, prefix + ".pdparams", cut, range(len(parameters)))
        _write_arrays(staging, prefix + ".pdopt", cut, range(len(parameters), len(tensors)))
        cut.write(staging, [prefix + _OTHER_VARIABLES + each.name for each in others], len(tensors))
        write_file(staging, prefix + ".pdmodel", program.desc.serialize_to_string())

    with contextlib.closing(Cut(program, scope, [*parameters, *state, *others])) as cut:
        folder.commit(fill)


def catalog(folder: Place, saved: Any, prefix: str) -> Catalog | None:
    """What `fluid.save` wrote under this prefix, if it did."""
    listed = listed_files(saved)
    stored: dict[str, Described] = {}
    for file in (prefix + ".pdparams", prefix + ".pdopt"):
        content = saved.read_file(file)
        if content is None and file.endswith(".pdparams"):
            return None
        known = {each.entry.name: each.fingerprint for each in listed[file].variables} if file in listed else {}
        for name, array in ({} if content is None else read_arrays(content, folder.child(file))).items():
            stored[name] = describe_array(name, array, known.get(name))
    if prefix + ".pdmodel" in listed:
        saved.read_file(prefix + ".pdmodel")  # Not needed, but part of a save that must be whole.
    for file in listed:
        if file.startswith(prefix + _OTHER_VARIABLES) and (found := saved.find(file, 0)) is not None:
            stored[found.record.entry.name] = describe_stored(found, True)
    return Catalog(f"{folder.child(prefix)}.pdparams with its .pdopt", stored)


def describe_array(name: str, array: np.ndarray, fingerprint: str | None = None) -> Described:
    return Described(name, int(VarType.LOD_TENSOR), array.dtype.name, array.shape, fingerprint, array)
