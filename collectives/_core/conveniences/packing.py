"""A container of arrays as one array of bytes: a table of contents, and then the arrays. Nothing is pickled."""

import ast
import json
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._engine.interface import Array
from ..data.type_headers import read_type_header, write_type_header
from .containers import Keys, Specs, spell

_CACHED_TABLES = 32
_ALIGNMENT = 16
_LENGTH_BYTES = 8
_KINDS = {"OrderedDict": OrderedDict, "tuple": tuple, "list": list, "dict": dict}  # subclasses first


class Contents(NamedTuple):
    kind: type
    keys: Keys
    specs: Specs
    offsets: list[int]  # where each array starts, and last where the buffer ends
    has_records: bool


def pack_arrays(container: Any, keys: Keys, specs: Specs, arrays: Sequence[Array]) -> Array:
    kind = next((name for name, kind in _KINDS.items() if isinstance(container, kind)), "dict")
    table = _write_table(kind, spell(keys), specs)
    contents = _read_table(table)
    packed = np.zeros(contents.offsets[-1], np.uint8)
    packed[: len(table)] = np.frombuffer(table, np.uint8)
    for place, array in zip(_views(packed, contents), arrays, strict=True):
        place[...] = array
    return packed


def unpack_arrays(packed: Array) -> tuple[Contents, list[Array]]:
    length = int.from_bytes(packed[:_LENGTH_BYTES].tobytes(), "little")
    table = packed[: _LENGTH_BYTES + length].tobytes()
    contents = _read_table(table)
    if contents.has_records:  # their fields can be renamed in place, so results must not share the cache's dtypes
        contents = _read_table.__wrapped__(table)
    return contents, _views(packed, contents)


def _views(packed: Array, contents: Contents) -> list[Array]:
    places = zip(contents.specs, contents.offsets, strict=False)
    return [np.ndarray(shape, dtype, packed, offset) for (dtype, shape), offset in places]


@lru_cache(_CACHED_TABLES)
def _write_table(kind: str, names: tuple[str, ...] | None, specs: Specs) -> bytes:
    text = json.dumps([kind, names, [write_type_header(*spec).hex() for spec in specs]]).encode()
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


@lru_cache(_CACHED_TABLES)
def _read_table(table: bytes) -> Contents:
    kind, names, type_headers = json.loads(table[_LENGTH_BYTES:])
    specs, offsets = [], [_aligned(len(table))]
    for type_header in type_headers:
        dtype, shape, nbytes = read_type_header(bytes.fromhex(type_header))
        specs.append((dtype, shape))
        offsets.append(offsets[-1] + _aligned(nbytes))
    keys = None if names is None else tuple(map(_read_key, names))
    return Contents(_KINDS[kind], keys, tuple(specs), offsets, any(dtype.names for dtype, _ in specs))


def _read_key(name: str) -> Any:
    try:
        return ast.literal_eval(name)
    except (ValueError, SyntaxError):
        raise TypeError(f"xs has the key {name}, but only strings, numbers and tuples of them can travel") from None


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT
