"""The algorithms that reduce. Each folds the inputs from left to right in rank order, so all give the same bits.

That rules out rings and trees of partial sums.
"""

from collections.abc import Mapping

from .moves import broadcast, exchange, gather
from .relays import collect
from .steps import (
    CARRY,
    INPUT,
    OUTPUT,
    SECOND_CARRY,
    STAGING,
    Arrival,
    Fold,
    Layout,
    Recv,
    Round,
    Schedule,
    Send,
    Span,
    blocks,
    idle,
    stack,
    then,
)

_MINE, _RESULT = Span(INPUT), Span(OUTPUT)


def reduce_direct(layout: Layout, root: int) -> Schedule:
    """Every input goes to the root, which folds alone. One round; best unless many ranks have large arrays."""
    return _fold_at_owners(layout, {root: _MINE}, _RESULT)


def reduce_sliced(layout: Layout, root: int) -> Schedule:
    """Rank i folds slice i and passes it to the root, which takes in twice the array instead of N times."""
    folded = blocks(CARRY, layout.size)[layout.rank]
    return then(_fold_slices(layout, folded), gather(layout, root, folded, blocks(OUTPUT, layout.size)))


def reduce_scatter(layout: Layout) -> Schedule:
    return _fold_slices(layout, blocks(OUTPUT, layout.size)[0])


def all_reduce_direct(layout: Layout) -> Schedule:
    """Every rank gets every input and folds for itself. One round and N*N messages: for few ranks and small arrays."""
    return _fold_at_owners(layout, dict.fromkeys(range(layout.size), _MINE), _RESULT)


def all_reduce_sliced(layout: Layout) -> Schedule:
    """Rank i folds slice i and hands it to all. Two rounds, and as few bytes as a ring: for large arrays."""
    targets = blocks(OUTPUT, layout.size)
    mine = targets[layout.rank]
    return then(_fold_slices(layout, mine), exchange(layout, [mine] * layout.size, targets))


def all_reduce_star(layout: Layout) -> Schedule:
    """Rank 0 folds all inputs as they arrive, and broadcasts. 2N messages: for small arrays, on a dozen ranks or so."""
    return then(reduce_direct(layout, 0), broadcast(layout, 0, _RESULT, _RESULT))


def all_reduce_tree(layout: Layout) -> Schedule:
    """The inputs climb a tree unfolded, and rank 0 folds and broadcasts.

    O(log N) rounds and 2N messages: for small arrays, when ranks are many or messages are dear.
    """
    fold: Round = [] if layout.rank else [Fold(_RESULT, [*stack(STAGING, layout.size)], layout.size)]
    return then([*collect(layout, STAGING), fold], broadcast(layout, 0, _RESULT, _RESULT))


def all_reduce_chain(layout: Layout) -> Schedule:
    """Each host continues the fold with its own ranks and passes it on; the result then goes round once more.

    A host sends at most twice the array, however many ranks it has: for large arrays on several hosts.
    """
    rank, runs = layout.rank, layout.runs()
    stage = next(index for index, run in enumerate(runs) if rank in run)
    leader, *followers = runs[stage]

    rounds = idle(len(runs) + 1)
    if rank != leader:
        rounds[stage].append(Send(leader, _MINE))
    else:
        earlier = [Arrival(runs[stage - 1][0], partial=True)] if stage else []
        sources: list[Span | Arrival] = [*earlier, _MINE, *map(Arrival, followers)]
        if stage == len(runs) - 1:
            rounds[stage + 1].append(Fold(_RESULT, sources, layout.size))
        else:
            carry = Span(CARRY, partial=True)
            rounds[stage + 1] += [Fold(carry, sources, layout.size), Send(runs[stage + 1][0], carry)]
    return then(rounds, broadcast(layout, runs[-1][0], _RESULT, _RESULT, fan_out=1))


def scan(layout: Layout, exclusive: bool) -> Schedule:
    """The fold passes from each rank to the next: N rounds, but each rank sends and receives the array only once."""
    rank, before, through = layout.rank, Span(CARRY, partial=True), Span(SECOND_CARRY, partial=True)

    steps: Round = [Recv(rank - 1, before)] if rank else []
    steps.append(Fold(through, [before, _MINE] if rank else [_MINE], rank + 1))
    if rank + 1 < layout.size:
        steps.append(Send(rank + 1, through))
    if not exclusive:
        steps.append(Fold(_RESULT, [through], rank + 1))
    elif rank:
        steps.append(Fold(_RESULT, [before], rank))
    return [*idle(rank), steps]


def _fold_slices(layout: Layout, target: Span) -> Schedule:
    return _fold_at_owners(layout, dict(enumerate(blocks(INPUT, layout.size))), target)


def _fold_at_owners(layout: Layout, owned: Mapping[int, Span], target: Span) -> Schedule:
    """Each owner gets its span of every input, and folds them into its `target`."""
    rank, size = layout.rank, layout.size
    outgoing: Round = [Send(peer, owned[peer]) for peer in layout.others() if peer in owned]
    if rank not in owned:
        return [outgoing, []]
    return [outgoing, [Fold(target, [owned[rank] if peer == rank else Arrival(peer) for peer in range(size)], size)]]
