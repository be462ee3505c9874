"""Times one call of any library, and checks its results. Needs only numpy."""

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._core.sites import attributed_to
from .calls import CALLS

Array = NDArray[Any]

_BATCHES = 5
_MOST_CALLS = 100_000
_PERIOD = 61  # of the inputs. Their sums are exact in any order, and no chunk's length is a multiple of it.


class WrongResultError(Exception):
    pass


class Library(Protocol):
    rank: int
    size: int
    in_place: bool  # its calls take their input from `out`

    def bind(self, call: str, x: Array, out: Array) -> Callable[[], object]:
        """The call on these buffers. Rank 0 is the root, and `sendrecv` sends to the next rank of a ring."""

    def barrier(self) -> None: ...

    def largest(self, value: float) -> float:
        """Of all ranks' values."""


class Collectives:
    in_place = False

    def __init__(self) -> None:
        from .._core.world import init

        self.world = init().everyone
        self.rank, self.size = self.world.rank, self.world.size

    def bind(self, call: str, x: Array, out: Array) -> Callable[[], object]:
        world, after, before = self.world, (self.rank + 1) % self.size, (self.rank - 1) % self.size
        if call == "barrier":
            return world.barrier
        if call == "sendrecv":
            return lambda: world.sendrecv(x, after, before, out=out)
        method, target = getattr(world, call), x if call == "broadcast" and self.rank == 0 else out
        return lambda: method(x, out=target)

    def barrier(self) -> None:
        self.world.barrier()

    def largest(self, value: float) -> float:
        return float(self.world.all_reduce(value, "max"))


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches numpy the name
    return np.dtype(name)


def input_length(call: str, nbytes: int, dtype: np.dtype[Any], ranks: int) -> int:
    """The most elements within `nbytes` that the call takes, or else the fewest."""
    blocks = ranks if CALLS[call].cuts else 1
    return max(nbytes // dtype.itemsize // blocks, 1) * blocks


def measure(library: Library, call: str, length: int, dtype: np.dtype[Any], seconds: float) -> float:
    """Seconds for a call on inputs of `length` elements, from about `seconds` of trying."""
    return median_of_batches(checked_batches(library, call, length, dtype), seconds)


def checked_batches(library: Library, call: str, length: int, dtype: np.dtype[Any]) -> Callable[[int], float]:
    """A function that times so many calls, into a cleared buffer, and raises unless that then holds the result."""
    x = _input(library.rank, 0, length, dtype)
    expected = _expected(call, library.rank, library.size, length, dtype)
    out = np.empty_like(x if expected is None else expected)
    once = library.bind(call, x, out)

    def checked_batch(calls: int) -> float:
        out[...] = x if library.in_place else 0
        took = time_batch(library, once, calls)
        if expected is not None and (calls == 1 or not library.in_place) and not np.array_equal(out, expected):
            raise WrongResultError(f"{call} of {dtype}[{length}] gave a wrong result on rank {library.rank}")
        return took

    return checked_batch


def time_batch(library: Library, once: Callable[[], object], calls: int) -> float:
    """Seconds for each call, on the slowest rank. The last barrier makes a rank that only sends wait for its data."""
    library.barrier()
    start = perf_counter()
    with attributed_to("the timed loop"):  # or each call would search the stack for a line outside this package
        for _ in range(calls):
            once()
    library.barrier()
    return library.largest((perf_counter() - start) / calls)


def median_of_batches(batch: Callable[[int], float], seconds: float) -> float:
    """`batch(calls)` returns the seconds for each call, the same on every rank."""
    share, calls = seconds / _BATCHES, 2
    batch(1)  # builds the plan and touches the memory
    while calls < _MOST_CALLS and (took := batch(calls)) * calls < share / 2:
        calls = min(int(share / took), _MOST_CALLS)
    return statistics.median(batch(calls) for _ in range(_BATCHES))


def _input(rank: int, start: int, length: int, dtype: np.dtype[Any]) -> Array:
    return _repeated(_period(rank, start), length, dtype)


def _period(rank: int, start: int) -> Array:
    return (np.arange(start, start + _PERIOD) + 7 * rank) % _PERIOD + 1


def _repeated(period: Array, length: int, dtype: np.dtype[Any]) -> Array:
    return np.tile(period.astype(dtype), length // _PERIOD + 1)[:length]


def _expected(call: str, rank: int, size: int, length: int, dtype: np.dtype[Any]) -> Array | None:
    """None where this rank gets nothing new."""
    if call == "barrier" or (call == "broadcast" if rank == 0 else call in ("reduce", "gather")):
        return None
    start, length = (rank * (length // size), length // size) if CALLS[call].cuts else (0, length)
    if "reduce" in call:
        return _repeated(np.sum([_period(each, start) for each in range(size)], axis=0), length, dtype)
    senders = {"broadcast": [0], "scatter": [0], "sendrecv": [(rank - 1) % size]}.get(call, range(size))
    return np.concatenate([_input(sender, start, length, dtype) for sender in senders])
