"""Which algorithm a call uses, as a table by size. The rules read only what every rank knows, so all choose alike."""

from collections import Counter
from typing import NamedTuple

from . import moves, reductions, relays
from .steps import INPUT, OUTPUT, Layout, Schedule, Span, blocks, stack, whole

ANY_SIZE = 2**63 - 1

_FEW_RANKS = 8
_STAR_IN_MEMORY = 16  # ranks
# The bytes that one rank takes in, up to which a single round beats moving less data in two.
_DIRECT_IN_MEMORY = 16 * 1024
_DIRECT_ON_SOCKETS = 32 * 1024
# The bytes of one slice, below which N*N messages cost more than a root that does all the work.
_SMALLEST_SLICE = 8 * 1024
_SMALLEST_SLICE_IN_MEMORY = 1024
_LARGEST_TREE = 4 * 1024 * 1024
_SMALLEST_CHAIN = 256 * 1024
# The bytes of one block, up to which copying it once more costs less than a message of its own.
_RELAYED_IN_MEMORY = 256
_RELAYED_ON_SOCKETS = 2048
_MOST_BLOCKS_AT_A_LEADER = 8192


class Choice(NamedTuple):
    up_to: int  # bytes of one rank's input; the first row that is large enough applies
    schedule: Schedule
    dense: bool = False  # every rank sends each other one something different, all at once


def for_arrays(layout: Layout, kind: str, root: int) -> list[Choice]:
    size = layout.size
    match kind:
        case "barrier":
            many = _is_in_memory(layout) and size > _FEW_RANKS
            return [Choice(ANY_SIZE, relays.all_gather_tree(layout) if many else moves.barrier(layout))]
        case "broadcast":
            return [Choice(ANY_SIZE, moves.broadcast(layout, root, whole(INPUT), whole(OUTPUT)))]
        case "scatter":
            return [Choice(ANY_SIZE, moves.scatter(layout, root, blocks(INPUT, size), whole(OUTPUT)))]
        case "gather":
            return [Choice(ANY_SIZE, moves.gather(layout, root, Span(INPUT), stack(OUTPUT, size)))]
        case "all_gather":
            return _all_gather(layout)
        case "all_to_all":
            return _all_to_all(layout)
        case "reduce":
            return _reduce(layout, root)
        case "all_reduce":
            return _all_reduce(layout)
        case "reduce_scatter":
            return [Choice(ANY_SIZE, reductions.reduce_scatter(layout), dense=True)]
        case "scan" | "exclusive scan":
            return [Choice(ANY_SIZE, reductions.scan(layout, exclusive=kind != "scan"))]
    raise ValueError(f"no collective is called {kind!r}")


def for_blocks(layout: Layout, kind: str, root: int) -> list[Choice]:
    """For blocks whose sizes only their senders know. Each has a buffer of its own."""
    size = layout.size
    inputs = size if kind in ("scatter", "all_to_all") else 1
    sources, targets = [*map(whole, range(inputs))], [*map(whole, range(inputs, inputs + size))]
    match kind:
        case "broadcast":
            return [Choice(ANY_SIZE, moves.broadcast(layout, root, sources[0], targets[0]))]
        case "scatter":
            return [Choice(ANY_SIZE, moves.scatter(layout, root, sources, targets[0]))]
        case "gather":
            return [Choice(ANY_SIZE, moves.gather(layout, root, sources[0], targets))]
        case "all_gather":
            return [Choice(ANY_SIZE, moves.exchange(layout, sources * size, targets))]
        case "all_to_all":
            return [Choice(ANY_SIZE, moves.exchange(layout, sources, targets), dense=True)]
    raise ValueError(f"no collective on blocks is called {kind!r}")


def _all_gather(layout: Layout) -> list[Choice]:
    size = layout.size
    direct = Choice(ANY_SIZE, moves.exchange(layout, [Span(INPUT)] * size, stack(OUTPUT, size)))
    if size <= _FEW_RANKS and not _has_hosts_to_collect(layout):
        return [direct]
    return [Choice(min(_smallest_slice(layout), _LARGEST_TREE // size), relays.all_gather_tree(layout)), direct]


def _all_to_all(layout: Layout) -> list[Choice]:
    size = layout.size
    direct = Choice(ANY_SIZE, moves.exchange(layout, blocks(INPUT, size), blocks(OUTPUT, size)), dense=True)
    relayed = size * (_RELAYED_IN_MEMORY if _is_in_memory(layout) else _RELAYED_ON_SOCKETS)
    if _has_hosts_to_collect(layout) and max(Counter(layout.hosts).values()) * size <= _MOST_BLOCKS_AT_A_LEADER:
        return [Choice(relayed, relays.all_to_all_by_hosts(layout)), direct]
    if size > (_STAR_IN_MEMORY if _is_in_memory(layout) else _FEW_RANKS):
        return [Choice(relayed, relays.all_to_all_by_digits(layout)), direct]
    return [direct]


def _reduce(layout: Layout, root: int) -> list[Choice]:
    direct = reductions.reduce_direct(layout, root)
    if layout.size <= 3:
        return [Choice(ANY_SIZE, direct)]
    sliced = reductions.reduce_sliced(layout, root)
    return [Choice(_most_for_one_root(layout.size, _SMALLEST_SLICE), direct), Choice(ANY_SIZE, sliced, dense=True)]


def _all_reduce(layout: Layout) -> list[Choice]:
    size = layout.size
    sliced = Choice(ANY_SIZE, reductions.all_reduce_sliced(layout), dense=True)
    if size == 1:
        return [Choice(ANY_SIZE, reductions.all_reduce_direct(layout))]
    if _is_in_memory(layout) and size <= _FEW_RANKS:
        return [Choice(_DIRECT_IN_MEMORY // (size - 1), reductions.all_reduce_direct(layout)), sliced]
    if size == 2:
        return [Choice(_DIRECT_ON_SOCKETS, reductions.all_reduce_direct(layout)), sliced]

    flat = size <= (_STAR_IN_MEMORY if _is_in_memory(layout) else _FEW_RANKS) and not _has_hosts_to_collect(layout)
    at_root = (reductions.all_reduce_star if flat else reductions.all_reduce_tree)(layout)
    small = _most_for_one_root(size, _smallest_slice(layout))
    if not _has_hosts_to_collect(layout):
        return [Choice(small, at_root), sliced]
    below_chain = _SMALLEST_CHAIN - 1
    chain = Choice(ANY_SIZE, reductions.all_reduce_chain(layout))
    return [Choice(min(small, below_chain), at_root), sliced._replace(up_to=below_chain), chain]


def _most_for_one_root(size: int, smallest_slice: int) -> int:
    return min(smallest_slice * size, _LARGEST_TREE // size)


def _smallest_slice(layout: Layout) -> int:
    return _SMALLEST_SLICE_IN_MEMORY if _is_in_memory(layout) else _SMALLEST_SLICE


def _is_in_memory(layout: Layout) -> bool:
    return layout.shared_memory and len(set(layout.hosts)) == 1


def _has_hosts_to_collect(layout: Layout) -> bool:
    """Whether there are several hosts, and a run of neighbouring ranks on one host is longer than one rank."""
    return 1 < len(layout.runs()) < layout.size
