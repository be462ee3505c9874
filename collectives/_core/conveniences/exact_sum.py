"""A sum with no rounding but the last. Every float64 is a whole number of tiny units, and whole numbers add exactly."""

import math
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..data.arrays import as_input
from ..entry.context import Context
from ..entry.labels import Label

_MANTISSA_BITS = 53
_LOWEST_EXPONENT = -1073  # as `frexp` returns it
_UNITS_IN_ONE = 2 ** (_MANTISSA_BITS - _LOWEST_EXPONENT)
_HALF_BITS = 27
_CHUNK = 1 << 16  # a float64 holds the exact sum of this many half mantissas
_DIGITS = 70  # of 32 bits: room for 2**64 elements of the largest size
_LABEL = Label("fsum()", {"call": "fsum"})


def fsum(context: Context, x: Any) -> float:
    values = as_input(x).reshape(-1)
    if values.dtype.kind != "f" and not np.can_cast(values.dtype, np.float64):
        raise TypeError(f"fsum adds real numbers, but x has the dtype {values.dtype}")
    units, oddities = 0, np.zeros(3, np.int64)
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK].astype(np.float64, copy=False)
        if not (finite := np.isfinite(chunk)).all():
            oddities |= [np.isnan(chunk).any(), (chunk == math.inf).any(), (chunk == -math.inf).any()]
            chunk = chunk[finite]
        units += _count_units(chunk)

    digits = np.frombuffer(abs(units).to_bytes(4 * _DIGITS, "little"), "<u4").astype(np.int64)
    mine = np.concatenate([digits if units >= 0 else -digits, oddities])
    *sums, nans, highs, lows = context.collective("all_reduce", mine, "sum", 0, None, False, _LABEL).tolist()
    if nans or highs or lows:
        return math.fsum([math.nan] * nans + [math.inf] * highs + [-math.inf] * lows)
    try:
        return float(sum(digit << 32 * place for place, digit in enumerate(sums)) / _UNITS_IN_ONE)
    except OverflowError:
        raise OverflowError("the result of fsum is too large for a float") from None


def _count_units(values: Array) -> int:
    fractions, exponents = np.frexp(values)
    mantissas, shifts = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64), exponents - _LOWEST_EXPONENT
    units = 0
    for halves, extra_shift in (mantissas >> _HALF_BITS, _HALF_BITS), (mantissas & (2**_HALF_BITS - 1), 0):
        sums = np.bincount(shifts, halves)
        units += sum(int(sums[shift]) << (shift + extra_shift) for shift in np.flatnonzero(sums).tolist())
    return units
