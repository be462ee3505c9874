"""The calls that can be measured, with sizes and bus bandwidth as nccl-tests defines them. The launcher reads this."""

from collections.abc import Callable
from typing import NamedTuple

DTYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "complex64")
UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}


class Kind(NamedTuple):
    bus_factor: Callable[[int], float]  # from the number of ranks: what a link must carry, as a share of the size
    cuts: bool = False  # the input has a block for each rank
    joins: bool = False  # the input is one block of the result, and the size is the result's


def _others_share(ranks: int) -> float:
    return (ranks - 1) / ranks


CALLS = {
    "all_reduce": Kind(lambda ranks: 2 * _others_share(ranks)),
    "all_gather": Kind(_others_share, joins=True),
    "reduce_scatter": Kind(_others_share, cuts=True),
    "broadcast": Kind(lambda ranks: 1),
    "reduce": Kind(lambda ranks: 1),
    "gather": Kind(_others_share, joins=True),
    "scatter": Kind(_others_share, cuts=True),
    "all_to_all": Kind(_others_share, cuts=True),
    "sendrecv": Kind(lambda ranks: 1),
    "barrier": Kind(lambda ranks: 0),
}


def show_bytes(nbytes: int) -> str:
    """In the largest unit that divides it."""
    unit = next((unit for unit, factor in UNITS.items() if nbytes and nbytes % factor == 0), "B")
    return f"{nbytes // UNITS[unit]} {unit}"
