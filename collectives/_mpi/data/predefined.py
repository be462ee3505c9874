"""The datatypes that MPI names, and which of them is inferred for a buffer that comes without one."""

from functools import cache
from typing import Any

import numpy as np

from ..handles.base import predefine, state_of
from . import typemaps
from .datatypes import BY_CODE, Datatype, typemap_of
from .definitions import Definition


def _basic(name: str, code: str, external: str | None = None) -> Datatype:
    dtype = np.dtype({"c": "b", "U": "I"}.get(code, code))  # reductions take characters as numbers
    return predefine(name, Datatype, Definition(typemaps.basic(dtype, external), name=f"MPI_{name}", code=code))


def _pair(name: str, value: Datatype) -> Datatype:
    typemap = typemaps.pair(typemap_of(value), typemap_of(INT))
    return predefine(name, Datatype, Definition(typemap, name=f"MPI_{name}"))


DATATYPE_NULL = predefine("DATATYPE_NULL", Datatype)
BFLOAT16_T = INTEGER16 = LOGICAL16 = COMPLEX4 = DATATYPE_NULL  # numpy has no such types

BYTE, PACKED = _basic("BYTE", "B"), _basic("PACKED", "B")
AINT, OFFSET, COUNT = _basic("AINT", "p"), _basic("OFFSET", "p"), _basic("COUNT", "p")
CHAR, WCHAR = _basic("CHAR", "c"), _basic("WCHAR", "U", "u2")
SIGNED_CHAR, UNSIGNED_CHAR = _basic("SIGNED_CHAR", "b"), _basic("UNSIGNED_CHAR", "B")
SHORT, UNSIGNED_SHORT = _basic("SHORT", "h"), _basic("UNSIGNED_SHORT", "H")
INT, UNSIGNED = _basic("INT", "i"), _basic("UNSIGNED", "I")
LONG, UNSIGNED_LONG = _basic("LONG", "l", "i4"), _basic("UNSIGNED_LONG", "L", "u4")
LONG_LONG, UNSIGNED_LONG_LONG = _basic("LONG_LONG", "q"), _basic("UNSIGNED_LONG_LONG", "Q")
FLOAT, DOUBLE, LONG_DOUBLE = _basic("FLOAT", "f"), _basic("DOUBLE", "d"), _basic("LONG_DOUBLE", "g")
INT8_T, UINT8_T = _basic("INT8_T", "b"), _basic("UINT8_T", "B")
INT16_T, UINT16_T = _basic("INT16_T", "h"), _basic("UINT16_T", "H")
INT32_T, UINT32_T = _basic("INT32_T", "i"), _basic("UINT32_T", "I")
INT64_T, UINT64_T = _basic("INT64_T", "l"), _basic("UINT64_T", "L")
FLOAT16_T, FLOAT32_T, FLOAT64_T = _basic("FLOAT16_T", "e"), _basic("FLOAT32_T", "f"), _basic("FLOAT64_T", "d")
C_BOOL, CXX_BOOL = _basic("C_BOOL", "?"), _basic("CXX_BOOL", "?")
C_FLOAT_COMPLEX, CXX_FLOAT_COMPLEX = _basic("C_FLOAT_COMPLEX", "F"), _basic("CXX_FLOAT_COMPLEX", "F")
C_DOUBLE_COMPLEX, CXX_DOUBLE_COMPLEX = _basic("C_DOUBLE_COMPLEX", "D"), _basic("CXX_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _basic("C_LONG_DOUBLE_COMPLEX", "G")
CXX_LONG_DOUBLE_COMPLEX = _basic("CXX_LONG_DOUBLE_COMPLEX", "G")

SHORT_INT, INT_INT, LONG_INT = _pair("SHORT_INT", SHORT), _pair("INT_INT", INT), _pair("LONG_INT", LONG)
FLOAT_INT, DOUBLE_INT = _pair("FLOAT_INT", FLOAT), _pair("DOUBLE_INT", DOUBLE)
LONG_DOUBLE_INT = _pair("LONG_DOUBLE_INT", LONG_DOUBLE)

CHARACTER, LOGICAL, INTEGER = _basic("CHARACTER", "c"), _basic("LOGICAL", "i"), _basic("INTEGER", "i")
REAL, DOUBLE_PRECISION = _basic("REAL", "f"), _basic("DOUBLE_PRECISION", "d")
COMPLEX, DOUBLE_COMPLEX = _basic("COMPLEX", "F"), _basic("DOUBLE_COMPLEX", "D")
LOGICAL1, INTEGER1 = _basic("LOGICAL1", "b"), _basic("INTEGER1", "b")
LOGICAL2, INTEGER2, REAL2 = _basic("LOGICAL2", "h"), _basic("INTEGER2", "h"), _basic("REAL2", "e")
LOGICAL4, INTEGER4, REAL4 = _basic("LOGICAL4", "i"), _basic("INTEGER4", "i"), _basic("REAL4", "f")
LOGICAL8, INTEGER8, REAL8 = _basic("LOGICAL8", "l"), _basic("INTEGER8", "l"), _basic("REAL8", "d")
REAL16 = _basic("REAL16", "g")
COMPLEX8, COMPLEX16, COMPLEX32 = _basic("COMPLEX8", "F"), _basic("COMPLEX16", "D"), _basic("COMPLEX32", "G")

BOOL, C_COMPLEX, TWOINT, UNSIGNED_INT = C_BOOL, C_FLOAT_COMPLEX, INT_INT, UNSIGNED
SIGNED_SHORT, SIGNED_INT, SIGNED_LONG, SIGNED_LONG_LONG = SHORT, INT, LONG, LONG_LONG
SINT8_T, SINT16_T, SINT32_T, SINT64_T = INT8_T, INT16_T, INT32_T, INT64_T
F_BOOL, F_INT, F_FLOAT, F_DOUBLE = LOGICAL, INTEGER, REAL, DOUBLE_PRECISION
F_COMPLEX, F_FLOAT_COMPLEX, F_DOUBLE_COMPLEX = COMPLEX, COMPLEX, DOUBLE_COMPLEX

_CODES = (
    *((C_BOOL, "? b1"), (CHAR, "c a S S1 s 1s"), (WCHAR, "U U1 w 1w"), (AINT, "p"), (COUNT, "n")),
    *((SIGNED_CHAR, "b"), (SHORT, "h"), (INT, "i"), (LONG, "l"), (LONG_LONG, "q")),
    *((UNSIGNED_CHAR, "B"), (UNSIGNED_SHORT, "H"), (UNSIGNED, "I"), (UNSIGNED_LONG, "L N P")),
    *((UNSIGNED_LONG_LONG, "Q"), (INT8_T, "i1"), (INT16_T, "i2"), (INT32_T, "i4"), (INT64_T, "i8 M M8 m m8")),
    *((UINT8_T, "u1"), (UINT16_T, "u2 u 1u"), (UINT32_T, "u4"), (UINT64_T, "u8")),
    *((FLOAT16_T, "e f2"), (FLOAT, "f f4"), (DOUBLE, "d f8"), (LONG_DOUBLE, "g f16")),
    *((C_FLOAT_COMPLEX, "F Zf c8"), (C_DOUBLE_COMPLEX, "D Zd c16"), (C_LONG_DOUBLE_COMPLEX, "G Zg c32")),
)
BY_CODE.update((code, datatype) for datatype, codes in _CODES for code in codes.split())


def definition_for(items: np.dtype[Any] | str) -> Definition:
    """Infer the datatype from a buffer's dtype or `struct` format."""
    # Dtypes that compare equal may differ in their letter, as those of long and long long do.
    return _for_format(items) if isinstance(items, str) else _for_dtype(items, items.char)


@cache
def _for_dtype(dtype: np.dtype[Any], code: str) -> Definition:
    if not dtype.isnative:
        raise BufferError(f"the dtype {dtype} is not in this machine's byte order: convert it, or name a datatype")
    if code in BY_CODE and BY_CODE[code].size == dtype.itemsize and dtype.isbuiltin != 2:
        return state_of(BY_CODE[code])  # type: ignore[no-any-return]
    return Definition(typemaps.basic(dtype), name=str(dtype))


@cache
def _for_format(code: str) -> Definition:
    if code in BY_CODE:
        return state_of(BY_CODE[code])  # type: ignore[no-any-return]
    if code[1:] in BY_CODE and code[0] in "@=" + ("<" if np.little_endian else ">!"):
        return _for_format(code[1:])
    raise BufferError(f"no datatype stands for the buffer's format {code!r}: name one, as in [buffer, MPI.BYTE]")


__all__ = [name for name, value in list(globals().items()) if isinstance(value, Datatype)]
