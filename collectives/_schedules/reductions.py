"""The algorithms that reduce. Each folds the inputs from left to right in rank order, so all give the same bits.

That rules out rings and trees of partial sums. `count` is the number of elements in one rank's input.
"""

from collections.abc import Mapping
from itertools import groupby

from .moves import broadcast, exchange, gather
from .steps import (
    CARRY,
    INPUT,
    OUTPUT,
    SECOND_CARRY,
    STAGING,
    Arrival,
    Copy,
    Finish,
    Fold,
    Layout,
    Recv,
    Round,
    Schedule,
    Send,
    Span,
    blocks,
    idle,
    then,
)

_TREE_RADIX = 8


def reduce_direct(layout: Layout, count: int, root: int) -> Schedule:
    """Every input goes to the root, which folds alone. One round; best unless many ranks have large arrays."""
    return _fold_at_owners(layout, {root: Span(INPUT, 0, count)}, Span(OUTPUT, 0, count))


def reduce_sliced(layout: Layout, count: int, root: int) -> Schedule:
    """Rank i folds slice i and passes it to the root, which takes in twice the array instead of N times."""
    targets = blocks(OUTPUT, count, layout.size)
    folded = Span(CARRY, 0, targets[layout.rank].length)
    return then(_fold_slices(layout, count, folded), gather(layout, root, folded, targets))


def reduce_scatter(layout: Layout, count: int) -> Schedule:
    return _fold_slices(layout, count, Span(OUTPUT, 0, count // layout.size))


def all_reduce_direct(layout: Layout, count: int) -> Schedule:
    """Every rank gets every input and folds for itself. One round and N*N messages: for few ranks and small arrays."""
    return _fold_at_owners(layout, dict.fromkeys(range(layout.size), Span(INPUT, 0, count)), Span(OUTPUT, 0, count))


def all_reduce_sliced(layout: Layout, count: int) -> Schedule:
    """Rank i folds slice i and hands it to all. Two rounds, and as few bytes as a ring: for large arrays."""
    targets = blocks(OUTPUT, count, layout.size)
    mine = targets[layout.rank]
    return then(_fold_slices(layout, count, mine), exchange(layout, [mine] * layout.size, targets))


def all_reduce_tree(layout: Layout, count: int) -> Schedule:
    """The inputs climb a tree unfolded, and rank 0 folds and broadcasts.

    O(log N) rounds and 2N messages: for small arrays, when ranks are many or messages are dear.
    """
    result = Span(OUTPUT, 0, count)
    up = reduce_direct(layout, count, 0) if layout.size <= _TREE_RADIX else _climb_and_fold(layout, count)
    return then(up, broadcast(layout, 0, result, result))


def all_reduce_chain(layout: Layout, count: int) -> Schedule:
    """Each host continues the fold with its own ranks and passes it on; the result then goes round once more.

    A host sends at most twice the array, however many ranks it has: for large arrays on several hosts.
    """
    rank, mine, result = layout.rank, Span(INPUT, 0, count), Span(OUTPUT, 0, count)
    runs = [list(run) for _, run in groupby(range(layout.size), layout.hosts.__getitem__)]
    link = next(index for index, run in enumerate(runs) if rank in run)
    leader, *followers = runs[link]

    rounds = idle(len(runs) + 1)
    if rank != leader:
        rounds[link].append(Send(leader, mine))
    else:
        earlier = [Arrival(runs[link - 1][0], partial=True)] if link else []
        sources: list[Span | Arrival] = [*earlier, mine, *map(Arrival, followers)]
        if link == len(runs) - 1:
            rounds[link + 1].append(Fold(result, sources, layout.size))
        else:
            carry = Span(CARRY, 0, count, partial=True)
            rounds[link + 1] += [Fold(carry, sources, layout.size), Send(runs[link + 1][0], carry)]
    return then(rounds, broadcast(layout, runs[-1][0], result, result, fan_out=1))


def scan(layout: Layout, count: int, exclusive: bool) -> Schedule:
    """The fold passes from each rank to the next: N rounds, but each rank sends and receives the array only once."""
    rank = layout.rank
    before = Span(CARRY, 0, count, partial=True)
    through = Span(SECOND_CARRY, 0, count, partial=True)
    mine, result = Span(INPUT, 0, count), Span(OUTPUT, 0, count)

    steps: Round = [Recv(rank - 1, before)] if rank else []
    steps.append(Fold(through, [before, mine] if rank else [mine], rank + 1))
    if rank + 1 < layout.size:
        steps.append(Send(rank + 1, through))
    if not exclusive:
        steps.append(Fold(result, [through], rank + 1))
    elif rank:
        steps.append(Fold(result, [before], rank))
    return [*idle(rank), steps]


def _fold_slices(layout: Layout, count: int, target: Span) -> Schedule:
    return _fold_at_owners(layout, dict(enumerate(blocks(INPUT, count, layout.size))), target)


def _fold_at_owners(layout: Layout, owned: Mapping[int, Span], target: Span) -> Schedule:
    """Each owner gets its span of every input, and folds them into its `target`."""
    rank, size = layout.rank, layout.size
    outgoing: Round = [Send(peer, owned[peer]) for peer in layout.others() if peer in owned]
    if rank not in owned:
        return [outgoing, []]
    return [outgoing, [Fold(target, [owned[rank] if peer == rank else Arrival(peer) for peer in range(size)], size)]]


def _climb_and_fold(layout: Layout, count: int) -> Schedule:
    """Each rank collects the inputs of the ranks just after it, in ever wider stretches, until rank 0 has all."""
    rank, size = layout.rank, layout.size

    def stretch(first: int, ranks: int) -> Span:
        return Span(STAGING, (first - rank) * count, min(ranks, size - first) * count)

    rounds: Schedule = [[Copy(stretch(rank, 1), Span(INPUT, 0, count))]]
    held = 1
    while held < size:
        wider = held * _TREE_RADIX
        rounds.append([])
        if rank % wider == 0:
            rounds[-1] += [
                Recv(peer, stretch(peer, held)) for peer in range(rank + held, min(rank + wider, size), held)
            ]
        elif rank % held == 0:
            rounds[-2].append(Send(rank - rank % wider, stretch(rank, held)))
        held = wider
    # Stretches are regrouped from round to round, so the first chunk of one needs later chunks of those before.
    for steps in rounds:
        steps.append(Finish(size * count))
    fold = Fold(Span(OUTPUT, 0, count), [stretch(peer, 1) for peer in range(size)], size)
    return [*rounds, [] if rank else [fold]]
