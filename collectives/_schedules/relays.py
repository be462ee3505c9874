"""The algorithms that pass small blocks on through other ranks. They copy more than those in `moves`, and send less."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from .moves import broadcast
from .steps import INPUT, OUTPUT, STAGING, Copy, Finish, Layout, Recv, Round, Schedule, Send, Span, blocks, then

_RADIX = 8
_RADIX_IN_MEMORY = 16

_Block = tuple[int, int]  # the ranks that it comes from and goes to


def collect(layout: Layout, buffer_of_root: int) -> Schedule:
    """All inputs climb a tree to rank 0, which gets them in rank order. Each host first collects its own.

    O(log N) rounds and N messages. Every rank holds the inputs of a stretch of ranks that starts with itself.
    """
    rank = layout.rank

    def place(stretch: range) -> Span:
        return Span(STAGING if rank else buffer_of_root, stretch.start - rank, stretch.stop - rank)

    steps: Round = []
    for leader, *others in _teams(layout):
        if leader.start == rank:
            steps += [Recv(stretch.start, place(stretch)) for stretch in others]
        elif mine := next((stretch for stretch in others if stretch.start == rank), None):
            if not steps:
                return [[Send(leader.start, Span(INPUT)), Finish()]]
            steps += [Finish(), Send(leader.start, place(mine))]
    return [[Copy(place(range(rank, rank + 1)), Span(INPUT)), *steps, Finish()]]


def all_gather_tree(layout: Layout) -> Schedule:
    """Rank 0 collects the inputs and broadcasts them: 2N messages instead of N*N. With empty inputs, a barrier."""
    result = Span(OUTPUT, 0, layout.size)
    return then(collect(layout, OUTPUT), broadcast(layout, 0, result, result))


def all_to_all_by_digits(layout: Layout) -> Schedule:
    """Bruck's algorithm: in round k, a block moves by digit k of the distance to its rank. O(log N) rounds."""
    rank, size = layout.rank, layout.size
    rounds = next(power for power in range(size) if _RADIX**power >= size)

    def holder(block: _Block, after: int) -> int:
        distance: int = (block[1] - block[0]) % size % _RADIX**after
        return (block[0] + distance) % size

    def held(after: int) -> list[_Block]:
        sources = ((rank - distance % _RADIX**after) % size for distance in range(size))
        return [(source, (source + distance) % size) for distance, source in enumerate(sources)]

    return _relay(layout, holder, [held(after) for after in range(rounds + 1)])


def all_to_all_by_hosts(layout: Layout) -> Schedule:
    """The first rank of each host collects, trades with the other hosts, and hands out. Three rounds."""
    rank, everyone = layout.rank, range(layout.size)
    leaders = [layout.hosts.index(host) for host in layout.hosts]
    led = [each for each in everyone if leaders[each] == rank]

    def holder(block: _Block, after: int) -> int:
        source, dest = block
        return (source, leaders[source], leaders[dest], dest)[after]

    ends = [([rank], everyone), (led, everyone), (everyone, led), (everyone, [rank])]
    return _relay(layout, holder, [[(source, dest) for source in sources for dest in dests] for sources, dests in ends])


def _teams(layout: Layout) -> Iterator[list[range]]:
    """From the leaves up: the stretches of ranks that are joined into one, at the first rank of the first."""

    def join(stretches: list[range], radix: int) -> Iterator[list[range]]:
        while len(stretches) > 1:
            teams = [stretches[at : at + radix] for at in range(0, len(stretches), radix)]
            yield from teams
            stretches = [range(team[0].start, team[-1].stop) for team in teams]

    runs = layout.runs()
    for run in runs:
        yield from join([range(rank, rank + 1) for rank in run], _RADIX_IN_MEMORY if layout.shared_memory else _RADIX)
    yield from join([range(run[0], run[-1] + 1) for run in runs], _RADIX)


def _relay(layout: Layout, holder: Callable[[_Block, int], int], held: Sequence[list[_Block]]) -> Schedule:
    """An all_to_all in which a block is at `holder(block, k)` after k rounds, and this rank then holds `held[k]`."""
    rank, size = layout.rank, layout.size
    places = dict(zip(((rank, dest) for dest in range(size)), blocks(INPUT, size), strict=True))
    used = 0

    def by_peer(holding: list[_Block], after: int) -> list[tuple[int, list[_Block]]]:
        batches = defaultdict(list)
        for block in sorted(holding):
            batches[holder(block, after)].append(block)
        return [(peer, batch) for peer, batch in batches.items() if peer != rank]

    def reserve(batch: list[_Block]) -> tuple[Span, list[Span]]:
        nonlocal used
        first, used = used, used + len(batch)
        return Span(STAGING, first, used, size), [Span(STAGING, at, at + 1, size) for at in range(first, used)]

    schedule: Schedule = []
    for done in range(len(held) - 1):
        packing: Round = []
        sends: Round = []
        receives: Round = []
        for peer, batch in by_peer(held[done], done + 1):
            packed, slots = reserve(batch)
            packing += _copies(slots, [places[block] for block in batch])
            sends.append(Send(peer, packed))
        for peer, batch in by_peer(held[done + 1], done):
            packed, slots = reserve(batch)
            places.update(zip(batch, slots, strict=True))
            receives.append(Recv(peer, packed))
        schedule += [[*packing, Finish(), *sends], [*receives, Finish()]]
    return [*schedule, _copies(blocks(OUTPUT, size), [places[source, rank] for source in range(size)])]


def _copies(targets: list[Span], sources: list[Span]) -> Round:
    """The targets follow each other. Sources that do so too are copied in one step."""
    copies: list[Copy] = []
    for target, source in zip(targets, sources, strict=True):
        if copies and (copies[-1].source.buffer, copies[-1].source.last) == (source.buffer, source.first):
            copies[-1] = Copy(
                copies[-1].target._replace(last=target.last), copies[-1].source._replace(last=source.last)
            )
        else:
            copies.append(Copy(target, source))
    return [*copies]
