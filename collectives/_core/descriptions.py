"""The bytes that tell a receiver an array's dtype and shape.

A description is a letter, the number of axes and the length of the dtype's text, then the axes, then that text.
As it states its own length, none starts with another. The text is numpy's code for a plain dtype, and otherwise
deflated JSON.
"""

import json
import math
import re
import struct
import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from .._engine.interface import LONGEST_DESCRIPTION

ARRAY = b"A"
OBJECT = b"O"  # the whole description of a pickle

Dtype = np.dtype[Any]
Shape = tuple[int, ...]

_HEAD = struct.Struct("<cBH")
_PLAIN = re.compile(r"[<|>][biufcSUVmM]\d{1,10}(\[\d{0,10}[A-Za-z]{1,2}\])?")
_DEFLATED = b"z"
_LONGEST_JSON = 1024 * 1024


def describe(dtype: Dtype, shape: Shape) -> bytes:
    spelling = _spell(dtype)
    plain = isinstance(spelling, str)
    text = spelling.encode() if plain else json.dumps(spelling).encode()
    too_long = len(text) > _LONGEST_JSON
    text = text if plain else _DEFLATED + zlib.compress(text)
    if too_long or _HEAD.size + 8 * len(shape) + len(text) > LONGEST_DESCRIPTION:
        raise ValueError("the array's dtype has too many fields to describe; use the *_object calls")
    return _HEAD.pack(ARRAY, len(shape), len(text)) + struct.pack(f"<{len(shape)}Q", *shape) + text


def parse(description: bytes) -> tuple[Dtype, Shape, int]:
    """The dtype, the shape, and the number of bytes. Raises ValueError for what `describe` cannot have written."""
    form = _parse(description)
    # A record's fields can be renamed in place, so results must not share its dtype.
    return form if form[0].names is None else _parse.__wrapped__(description)


@lru_cache(maxsize=512)
def _parse(description: bytes) -> tuple[Dtype, Shape, int]:
    try:
        letter, axes, length = _HEAD.unpack_from(description)
        shape = struct.unpack_from(f"<{axes}Q", description, _HEAD.size)
        text = description[_HEAD.size + 8 * axes :]
        if letter != ARRAY or len(text) != length:
            raise ValueError("wrong letter or length")
        if text.startswith(_DEFLATED):
            dtype = _read(json.loads(zlib.decompressobj().decompress(text[1:], _LONGEST_JSON)))
        else:
            dtype = _read(text.decode())
    except (struct.error, zlib.error, ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"a peer sent a malformed array description ({error})") from None
    return dtype, shape, math.prod(shape) * dtype.itemsize


def show(dtype: Dtype, shape: Shape) -> str:
    """As in float32[2, 3]."""
    return f"{dtype}[{', '.join(map(str, shape))}]"


def show_description(description: bytes) -> str:
    return "an object" if description == OBJECT else show(*parse(description)[:2])


def _spell(dtype: Dtype) -> Any:
    if dtype.subdtype:
        return [_spell(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is not None and dtype.fields is not None:
        fields: list[Any] = [dtype.fields[name] for name in dtype.names]
        return {
            "names": dtype.names,
            "formats": [_spell(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    return dtype.name if dtype.isbuiltin == 2 else dtype.str


def _read(spelling: Any) -> Any:
    if isinstance(spelling, list):
        return np.dtype((_read(spelling[0]), tuple(spelling[1])))
    if isinstance(spelling, dict):
        record: Any = {**spelling, "formats": [_read(field) for field in spelling["formats"]]}
        return np.dtype(record)
    if _PLAIN.fullmatch(spelling):
        return np.dtype(spelling)
    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(f"the dtype {spelling!r} needs the package ml_dtypes") from None
    scalar = vars(ml_dtypes)[spelling]
    if not issubclass(scalar, np.generic):
        raise ValueError(f"{spelling!r} is no dtype")
    return np.dtype(scalar)
