"""Arrays to test with: seeded values of every dtype, and the ways in which they can lie in memory."""

import functools
import math

import numpy as np

from tests.support.model import INTEGERS, is_half, is_inexact

ONLY_MOVED = [
    *map(np.dtype, ("S5", "U3", "V7", "M8[ns]", "M8[3D]", "m8[us]")),
    np.dtype([("id", "i2"), ("position", "f4", (2, 3)), ("name", "U2")]),
    np.dtype([("flag", "?"), ("inner", [("when", "M8[s]"), ("weight", "f8")])], align=True),
]
_POOL = 4099  # a prime, so that data which is out by a chunk or a vector never repeats itself


def values(dtype, shape, seed):
    """A read-only array. Sums of its floats depend on their order, and some of them are extreme."""
    count, start = math.prod(shape), seed * 577 % _POOL
    pool = _pool(dtype)
    array = (pool[start:] if count <= _POOL else _repeated(pool[start : start + _POOL], count))[:count].reshape(shape)
    array.flags.writeable = False
    return array


def _repeated(period, count):
    return np.frombuffer(period.tobytes() * (count // _POOL + 1), period.dtype)


@functools.cache
def _pool(dtype):
    pool = _draw(dtype, _POOL, np.random.default_rng(dtype.itemsize))
    return _repeated(pool, _POOL)


def _draw(dtype, count, random):
    if dtype.names:
        records = np.zeros(count, dtype)
        for name in dtype.names:
            field = records[name]
            field[...] = _draw(field.dtype, field.size, random).reshape(field.shape)
        return records
    if dtype.kind == "c":
        return _draw(np.empty(0, dtype).real.dtype, 2 * count, random).view(dtype)
    if dtype.kind in "bU":
        return random.integers(0, 3 if dtype.kind == "b" else 1000, count).astype(dtype)
    if not is_inexact(dtype):
        drawn = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
        return drawn * (random.random(count) > 0.1) if dtype in INTEGERS else drawn
    spread = 4 if is_half(dtype) else 12
    drawn = random.normal(size=count).astype(np.longdouble) / 3 * 2.0 ** random.integers(-spread, spread, count)
    limits = np.finfo(np.float32 if dtype.name == "bfloat16" else dtype)
    extremes = [np.nan, np.inf, -np.inf, limits.max / 1.25, -limits.max / 1.25, limits.tiny / 8, *[0.0, -0.0] * 3]
    drawn[random.integers(0, count, count // 12)] = random.choice(np.array(extremes, np.longdouble), count // 12)
    return (drawn.astype(np.float32) if is_half(dtype) else drawn).astype(dtype)


def _filled(view, x):
    view[...] = x
    return view


def _strided(x):
    return _filled(np.zeros((*x.shape, 3), x.dtype)[..., 1], x)


def _reversed(x):
    return _filled(np.flip(np.zeros_like(x)), x) if x.ndim else x.copy()


def _unaligned(x):
    return _filled(np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), offset=1), x)


def _swapped(x):
    return x.copy() if x.dtype.type.__name__ == "bfloat16" else x.astype(x.dtype.newbyteorder())


def _spelled_out(x):
    """Native byte order, but under its own sign rather than "="."""
    return x.copy().view(x.dtype.newbyteorder().newbyteorder())


# Each returns the same elements as the array that it is passed.
WRITABLE_LAYOUTS = {
    "plain": np.array,
    "strided": _strided,
    "reversed": _reversed,
    "Fortran": functools.partial(np.array, order="F"),
    "unaligned": _unaligned,
    "spelled out": _spelled_out,
}
LAYOUTS = {**WRITABLE_LAYOUTS, "read-only": lambda x: x, "byte-swapped": _swapped}
OVERLAPS = ("in place", "same start", "one ahead", "one behind", "mirrored")
OUTS = (None, *WRITABLE_LAYOUTS, *OVERLAPS)


def overlapping(x, shape, how, rank):
    """A copy of `x`, and an `out` of this shape in the same memory."""
    count = math.prod(shape)
    # In place, the shorter of the two is this rank's block of the longer.
    in_place = (rank * x.size * (x.size < count), rank * count * (count < x.size))
    x_start, out_start = {"in place": in_place, "one ahead": (0, 1), "one behind": (1, 0)}.get(how, (0, 0))
    memory = np.zeros(max(x_start + x.size, out_start + count), x.dtype)
    x = _filled(memory[x_start : x_start + x.size].reshape(x.shape), x)
    if how == "in place" and x.shape == shape:
        return x, x
    return x, memory[out_start : out_start + count][:: -1 if how == "mirrored" else 1].reshape(shape)


def assert_fresh(result, *given):
    flags = result.flags
    assert flags.writeable and flags.c_contiguous and flags.aligned and result.dtype.isnative, flags
    assert not any(np.may_share_memory(result, x) for x in given if x is not None), "the result is not a new array"
