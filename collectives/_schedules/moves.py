"""The algorithms that move data straight to where it is wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from .steps import INPUT, Copy, Layout, Recv, Round, Schedule, Send, Span, idle

_NOTHING = Span(INPUT, 0, 0)


def barrier(layout: Layout) -> Schedule:
    """Dissemination: after round k a rank has heard, through others, from the 2**k ranks before it."""
    rank, size = layout.rank, layout.size
    rounds = idle(1)
    for level in range((size - 1).bit_length()):
        rounds[-1].append(Send((rank + 2**level) % size, _NOTHING))
        rounds.append([Recv((rank - 2**level) % size, _NOTHING)])
    return rounds


def broadcast(layout: Layout, root: int, source: Span, target: Span, fan_out: int = 2) -> Schedule:
    """A tree of hosts, then a tree within each host, so that the data crosses to a host once.

    O(log N) rounds. A host sends the data `fan_out` times, however many hosts there are.
    """
    by_host = {layout.hosts[root]: [root]}
    for rank, host in enumerate(layout.hosts):
        if rank != root:
            by_host.setdefault(host, []).append(rank)
    neighbours = by_host[layout.hosts[layout.rank]]
    among_hosts = _place_in_tree([ranks[0] for ranks in by_host.values()], neighbours[0], fan_out)
    parent, children, depth = _place_in_tree(neighbours, layout.rank, _fan_out_on_a_host(layout, len(neighbours)))
    if parent is None:
        parent, children = among_hosts.parent, among_hosts.children + children

    if parent is None:
        return [[*(Send(child, source, _is_input(source, target)) for child in children), Copy(target, source)]]
    return [*idle(among_hosts.depth + depth), [Recv(parent, target), *(Send(child, target) for child in children)]]


def gather(layout: Layout, root: int, mine: Span, targets: Sequence[Span]) -> Schedule:
    """Every rank sends straight to the root, whose link is the limit whatever the route."""
    if layout.rank != root:
        return [[Send(root, mine, _is_input(mine, targets[layout.rank]))], []]
    return [[Copy(targets[root], mine)], [Recv(peer, targets[peer]) for peer in layout.others()]]


def scatter(layout: Layout, root: int, sources: Sequence[Span], mine: Span) -> Schedule:
    if layout.rank != root:
        return [[], [Recv(root, mine)]]
    return [[*(Send(peer, sources[peer], offered=True) for peer in layout.others()), Copy(mine, sources[root])], []]


def exchange(layout: Layout, sources: Sequence[Span], targets: Sequence[Span]) -> Schedule:
    """`sources[i]` goes straight to rank i, so no byte moves twice. With one source for all, that is all_gather."""
    others = layout.others()
    # One source for all is best read once, chunk by chunk, and not by each peer for itself.
    offered = sources[0] != sources[-1]
    outgoing: Round = [Send(peer, sources[peer], offered) for peer in others]
    outgoing.append(Copy(targets[layout.rank], sources[layout.rank]))
    return [outgoing, [Recv(peer, targets[peer]) for peer in reversed(others)]]


def _is_input(source: Span, target: Span) -> bool:
    """False where a move ends a reduction, whose result comes chunk by chunk, in scratch space or in its target."""
    return source.buffer >= 0 and source != target


def _fan_out_on_a_host(layout: Layout, ranks: int) -> int:
    """Over a socket the sender does most of the work, so that is shared out: among a few ranks, as a chain."""
    if layout.shared_memory:
        return 16
    return 1 if ranks <= 4 else 2


class _Place(NamedTuple):
    parent: int | None
    children: list[int]
    depth: int


def _place_in_tree(ranks: list[int], rank: int, fan_out: int) -> _Place:
    """Where `rank` stands when `ranks` fill a tree level by level."""
    index = ranks.index(rank)
    depth, ancestor = 0, index
    while ancestor:
        depth, ancestor = depth + 1, (ancestor - 1) // fan_out
    parent = ranks[(index - 1) // fan_out] if index else None
    return _Place(parent, ranks[index * fan_out + 1 : (index + 1) * fan_out + 1], depth)
