"""The bytes that tell a receiver an array's dtype and shape.

A type header is a letter, the number of axes, the axes, and the dtype's code. A plain dtype's code is its name and a
semicolon. A record's is a hash of its meaning, followed by its fields as deflated JSON. Only the name or the hash is
ever compared, because zlib's output differs between builds.
"""

import hashlib
import json
import math
import re
import struct
import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from ..._engine.interface import LONGEST_TYPE_HEADER

ARRAY = b"A"
OBJECT = b"O"  # the whole type header of a pickle
OBJECT_WITH_ARRAYS = b"O+"

Dtype = np.dtype[Any]
Shape = tuple[int, ...]

_PLAIN = re.compile(r"[<|>][biufcSUVmM]\d{1,10}(\[\d{0,10}[A-Za-z]{1,2}\])?")
_RECORD = b"#"
_HASH_BYTES = 16
_LONGEST_JSON = 1024 * 1024


def code_of(dtype: Dtype) -> tuple[bytes, int]:
    """The code, and how many of its first bytes identify the dtype. A dtype that is too intricate has no code."""
    spelling = _spell(dtype, with_alignment=True)
    if isinstance(spelling, str):
        return f"{spelling};".encode(), len(spelling) + 1
    text, meaning = json.dumps(spelling).encode(), json.dumps(_spell(dtype, with_alignment=False)).encode()
    if len(text) > _LONGEST_JSON:
        return b"", 0
    identity = _RECORD + hashlib.blake2b(meaning, digest_size=_HASH_BYTES).digest()
    return identity + zlib.compress(text), len(identity)


def write_type_header(dtype: Dtype, shape: Shape, identity_only: bool = False) -> bytes:
    """With `identity_only`: what every type header of such an array starts with."""
    code, identity_bytes = code_of(dtype)
    type_header = ARRAY + struct.pack(f"<B{len(shape)}q", len(shape), *shape)
    type_header += code[:identity_bytes] if identity_only else code
    if not code or len(type_header) > LONGEST_TYPE_HEADER:
        raise ValueError("the array's dtype has too many fields to describe; use the *_object calls")
    return type_header


def read_type_header(type_header: bytes) -> tuple[Dtype, Shape, int]:
    """The dtype, the shape, and the number of bytes. Raises ValueError if the header is malformed."""
    code_start = 2 + 8 * sum(type_header[1:2])
    if not type_header.startswith(ARRAY) or len(type_header) <= code_start:
        raise ValueError("a peer sent a malformed type header (wrong letter or length)")
    shape, dtype = struct.unpack_from(f"<{type_header[1]}Q", type_header, 2), dtype_of(type_header[code_start:])
    # A record's fields can be renamed in place, so no two results share its dtype.
    return dtype if dtype.names is None else dtype.newbyteorder("|"), shape, math.prod(shape) * dtype.itemsize


@lru_cache(maxsize=256)
def dtype_of(code: bytes) -> Dtype:
    try:
        if code.startswith(_RECORD):
            spelling = json.loads(zlib.decompressobj().decompress(code[1 + _HASH_BYTES :], _LONGEST_JSON))
        elif code.endswith(b";"):
            spelling = code[:-1].decode()
        else:
            raise ValueError("the dtype's name is cut short")
        dtype: Dtype = _read(spelling)
        return dtype
    except (zlib.error, ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"a peer sent a malformed type header ({error})") from None


def show(dtype: Dtype, shape: Shape) -> str:
    """As in float32[2, 3]."""
    return f"{dtype}[{', '.join(map(str, shape))}]"


def show_arrival(type_header: bytes, nbytes: int) -> str:
    if not type_header:
        return f"{nbytes} bytes"
    return "an object" if type_header.startswith(OBJECT) else show(*read_type_header(type_header)[:2])


def _spell(dtype: Dtype, with_alignment: bool) -> Any:
    """Two records are equal whether or not numpy was asked to align them."""
    if dtype.subdtype:
        return [_spell(dtype.subdtype[0], with_alignment), dtype.subdtype[1]]
    if dtype.names is not None and dtype.fields is not None:
        fields: list[Any] = [dtype.fields[name] for name in dtype.names]
        return {
            "names": dtype.names,
            "formats": [_spell(field[0], with_alignment) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": with_alignment and dtype.isalignedstruct,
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
