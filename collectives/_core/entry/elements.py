"""What a dtype is to the entry, alone or with the op that folds it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..._engine.interface import HALF_FLOATS
from ..arguments import check_op
from ..data.arrays import is_padded, native_of
from ..data.type_headers import Dtype, code_of
from ..hashing import hash64

_CACHED_ELEMENTS = 256
_NO_OP: Any = object()


@dataclass(frozen=True, eq=False)
class Element:
    dtype: Dtype  # in native byte order
    direct: bool  # an engine can use the array's own memory
    padded: bool
    code: bytes  # see `type_headers`
    identity_bytes: int  # the start of the code, which is the same for equal dtypes; 0 if it has no code
    dtype_check: int
    check: int  # covers the op too
    op: str
    kernel: str
    partial_width: int  # of an element in an unfinished fold


def element_of(dtype: Dtype, op: Any = _NO_OP) -> Element:
    """Raises if `op` does not fold this dtype. Objects are refused later, where the argument's name is known."""
    # A record's fields can be renamed in place, so the cache gets a copy.
    key = dtype if dtype.names is None else dtype.newbyteorder("|")
    if op is _NO_OP or dtype.hasobject:
        return _element(key, None)
    if type(op) is not str:
        check_op(op, dtype)
        op = str.__str__(op)  # `str` would return the name of an Enum's member, and not its value
    return _element(key, op)


@lru_cache(_CACHED_ELEMENTS)
def _element(given: Dtype, op: str | None) -> Element:
    if given.hasobject:
        return Element(given, False, False, b"", 0, 0, 0, "", "", 1)
    dtype = native_of(given)
    if op is not None:
        check_op(op, dtype)
    code, identity_bytes = code_of(dtype)
    identity = hash64(code[:identity_bytes] or str(dtype))
    return Element(
        *(dtype, dtype == given, is_padded(dtype), code, identity_bytes, identity),
        check=hash64(identity, op),
        op=op or "",
        kernel=dtype.name,
        partial_width=4 if dtype.name in HALF_FLOATS else dtype.itemsize,
    )


def names_within(dtype: Dtype) -> list[tuple[Dtype, tuple[str, ...]]]:
    """Each record within the dtype with its names, by which the native entry notices a field that was renamed."""
    record = dtype.base
    if record.names is None:
        return []
    return [(record, record.names), *(pair for name in record.names for pair in names_within(record[name]))]
