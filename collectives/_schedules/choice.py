"""Which algorithm a reduction uses. The rules read only what every rank knows, so all choose alike."""

from itertools import groupby

from . import reductions
from .steps import Layout, Schedule

_FEW_RANKS = 8
# The bytes that one rank takes in, up to which a single round beats moving less data in two.
_DIRECT_IN_MEMORY = 16 * 1024
_DIRECT_ON_SOCKETS = 32 * 1024
# The bytes of one slice, below which N*N messages cost more than a root that does all the work.
_SMALLEST_SLICE = 8 * 1024
_LARGEST_TREE = 4 * 1024 * 1024
_SMALLEST_CHAIN = 256 * 1024


def all_reduce(layout: Layout, count: int, itemsize: int) -> Schedule:
    size, nbytes = layout.size, count * itemsize
    if layout.shared_memory and size <= _FEW_RANKS and len(set(layout.hosts)) == 1:
        direct = nbytes * (size - 1) <= _DIRECT_IN_MEMORY
        return (reductions.all_reduce_direct if direct else reductions.all_reduce_sliced)(layout, count)
    if size == 1 or (size == 2 and nbytes <= _DIRECT_ON_SOCKETS):
        return reductions.all_reduce_direct(layout, count)
    if nbytes >= _SMALLEST_CHAIN and _chain_saves_traffic(layout):
        return reductions.all_reduce_chain(layout, count)
    if _root_can_do_it_all(size, nbytes):
        return reductions.all_reduce_tree(layout, count)
    return reductions.all_reduce_sliced(layout, count)


def reduce(layout: Layout, count: int, itemsize: int, root: int) -> Schedule:
    if layout.size <= 3 or _root_can_do_it_all(layout.size, count * itemsize):
        return reductions.reduce_direct(layout, count, root)
    return reductions.reduce_sliced(layout, count, root)


def _root_can_do_it_all(size: int, nbytes: int) -> bool:
    return nbytes <= _SMALLEST_SLICE * size and nbytes * size <= _LARGEST_TREE


def _chain_saves_traffic(layout: Layout) -> bool:
    """Whether there are several hosts, and a run of neighbouring ranks on one host is longer than one rank."""
    runs = sum(1 for _ in groupby(layout.hosts))
    return 1 < runs < layout.size
