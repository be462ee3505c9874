"""Each algorithm against what its collective must give, and against what it may cost."""

import math
from functools import partial

import pytest

from collectives._schedules import choice, moves, reductions, relays
from collectives._schedules.steps import INPUT, OUTPUT, Layout, Recv, Send, Span, blocks, stack, whole
from tests.schedules.checker import BYTE, CHUNK, HALF, folded, run

DEEP = 5 * CHUNK + 1  # more chunks than a channel holds, and a last one that is short
SPREAD = [
    (0, 1),
    (0, 0, 1),
    (0, 1, 0),
    (0, 1, 2, 3, 4),
    (0, 1, 0, 1, 0, 1),
    (0, 1, 1, 1, 1, 2, 2),
    (0, 0, 0, 0, 1, 1, 1, 1),
    (0, 0, 1, 1, 2, 2, 0, 0, 3),
    (0,) * 10 + (1,) + (2,) * 3,
    tuple(rank // 2 for rank in range(17)),
]
every_layout = pytest.mark.parametrize(
    "hosts", [(0,) * size for size in range(1, 34)] + SPREAD, ids=lambda h: "".join(map(str, h)) if any(h) else len(h)
)


def roots(hosts):
    return range(len(hosts)) if len(hosts) < 8 else (0, len(hosts) // 2, len(hosts) - 1)


def block_lengths(hosts):
    """For algorithms in which all talk to all, whose check takes a time that grows with the square."""
    return (0, 1, DEEP) if len(hosts) < 10 else (CHUNK + 1,)


def counts(hosts):
    """With slices that are empty, and that differ in their number of chunks."""
    size = len(hosts)
    if size < 10:
        return 0, 1, CHUNK * size + 1, DEEP * size - 1
    return [size - 1 if size % 2 else CHUNK * size + 1]


def check(algorithm, hosts, count, wanted, element=HALF, **options):
    """`wanted(rank)` is that rank's output. Where it is as long as the input, it may also replace the input."""
    outputs = [wanted(rank) for rank in range(len(hosts))]
    in_place = all(len(output) in (0, count) for output in outputs)
    if not in_place or len(hosts) < 10:
        assert run(algorithm, hosts, count, element, **options).outputs == outputs
    if in_place:
        untouched = [output or [(rank, index) for index in range(count)] for rank, output in enumerate(outputs)]
        assert run(algorithm, hosts, count, element, in_place=True, **options).outputs == untouched


def broadcast(layout, root):
    return moves.broadcast(layout, root, whole(INPUT), whole(OUTPUT))


def chosen(kind, nbytes):
    return lambda layout: next(row.schedule for row in choice.for_arrays(layout, kind, 0) if nbytes <= row.up_to)


def elements(ranks, block, n):
    return [(rank, block * n + index) for rank in ranks for index in range(n)]


@every_layout
def test_moves(hosts):
    size = len(hosts)

    def check_blocks_of(n):
        mine, sources, targets = Span(INPUT), blocks(INPUT, size), stack(OUTPUT, size)
        all_gather = partial(moves.exchange, sources=[mine] * size, targets=targets)
        check(all_gather, hosts, n, lambda rank: elements(range(size), 0, n), BYTE)
        all_to_all = partial(moves.exchange, sources=sources, targets=blocks(OUTPUT, size))
        check(all_to_all, hosts, n * size, lambda rank: elements(range(size), rank, n), BYTE)
        for root in roots(hosts):
            check(partial(broadcast, root=root), hosts, n, lambda rank, root=root: elements([root], 0, n), BYTE)
            gather = partial(moves.gather, root=root, mine=mine, targets=targets)
            check(gather, hosts, n, lambda rank, root=root: elements(range(size * (rank == root)), 0, n), BYTE)
            scatter = partial(moves.scatter, root=root, sources=sources, mine=blocks(OUTPUT, size)[0])
            check(scatter, hosts, n * size, lambda rank, root=root: elements([root], rank, n), BYTE)

    for length in block_lengths(hosts):
        check_blocks_of(length)


@every_layout
def test_reductions_fold_each_input_once_in_rank_order(hosts):
    size = len(hosts)

    def check_reduction(algorithm, count, ranks_folded_at, **options):
        def wanted(rank):
            return [folded(ranks_folded_at(rank), index) for index in range(count) if ranks_folded_at(rank)]

        check(algorithm, hosts, count, wanted, **options)

    for count in counts(hosts):
        check_reduction(reductions.all_reduce_sliced, count, lambda rank: size)
        for root in roots(hosts) if size < 10 else [size // 3]:
            for reduce in (reductions.reduce_direct, reductions.reduce_sliced):
                check_reduction(partial(reduce, root=root), count, lambda rank, root=root: size * (rank == root))
    for count in (0, 1, DEEP) if size < 10 else (DEEP,):
        check_reduction(reductions.all_reduce_chain, count, lambda rank: size)
        check_reduction(reductions.all_reduce_star, count, lambda rank: size)
        check_reduction(reductions.all_reduce_tree, count, lambda rank: size, slots=1, shared_memory=bool(size % 2))
        check_reduction(partial(reductions.scan, exclusive=False), count, lambda rank: rank + 1)
        check_reduction(partial(reductions.scan, exclusive=True), count, lambda rank: rank)
    for n in block_lengths(hosts):
        check_reduction(reductions.all_reduce_direct, n, lambda rank: size)
        check(
            reductions.reduce_scatter, hosts, n * size, lambda rank, n=n: [folded(size, rank * n + i) for i in range(n)]
        )


@pytest.mark.parametrize("size", [64, 65, 100])
@pytest.mark.cluster
def test_a_tree_of_three_levels(size):
    hosts = (0,) * size
    check(reductions.all_reduce_tree, hosts, 3, lambda rank: [folded(size, index) for index in range(3)], slots=1)
    check(relays.all_gather_tree, hosts, 1, lambda rank: elements(range(size), 0, 1), BYTE, slots=1)
    check(relays.all_to_all_by_digits, hosts, size, lambda rank: elements(range(size), rank, 1), BYTE)


@every_layout
def test_relays(hosts):
    size = len(hosts)
    for n in block_lengths(hosts) if size < 10 else [1]:
        gathered = elements(range(size), 0, n)
        check(relays.all_gather_tree, hosts, n, lambda rank, all=gathered: all, BYTE, shared_memory=bool(size % 2))
        for all_to_all in [relays.all_to_all_by_digits, *[relays.all_to_all_by_hosts] * any(hosts)]:
            check(all_to_all, hosts, n * size, lambda rank, n=n: elements(range(size), rank, n), BYTE)


@pytest.mark.parametrize("kind", ["all_gather", "all_to_all", "all_reduce"])
def test_small_calls_collect_within_each_host_first(kind):
    hosts = tuple(rank // 4 for rank in range(16))
    sent = run(chosen(kind, 16), hosts, 16, BYTE if kind != "all_reduce" else HALF).sent
    assert {rank for pair in sent if hosts[pair[0]] != hosts[pair[1]] for rank in pair} == {0, 4, 8, 12}


@pytest.mark.parametrize("kind", ["barrier", "all_gather", "all_to_all", "all_reduce"])
def test_small_calls_on_a_full_host_send_few_messages(kind):
    sent = run(chosen(kind, 64), (0,) * 64, 64 * (kind != "barrier"), chunk=4096, shared_memory=True).sent
    assert len(sent) <= 64 * (14 if kind == "all_to_all" else 2)


@pytest.mark.parametrize("size", range(1, 34))
def test_nobody_leaves_a_barrier_before_all_have_entered(size):
    run(moves.barrier, (0,) * size, 0, BYTE)
    heard, told = [{rank} for rank in range(size)], {}
    for steps_by_rank in zip(*(moves.barrier(Layout(rank, (0,) * size)) for rank in range(size)), strict=True):
        arriving, told = told, {}
        for rank, steps in enumerate(steps_by_rank):
            for step in steps:
                if isinstance(step, Recv):
                    heard[rank] |= arriving[step.peer, rank]
                elif isinstance(step, Send):
                    told[rank, step.peer] = set(heard[rank])
    assert heard == [set(range(size))] * size


@pytest.mark.parametrize("ranks_on_a_host", [1, 8, 1024])
@pytest.mark.cluster
def test_small_calls_on_1024_ranks_take_few_rounds(ranks_on_a_host):
    hosts = tuple(rank // ranks_on_a_host for rank in range(1024))
    all_reduce = run(reductions.all_reduce_tree, hosts, 1, chunk=1024)
    assert chosen("all_reduce", 2)(Layout(5, hosts)) == reductions.all_reduce_tree(Layout(5, hosts))
    assert all_reduce.outputs[-1] == [folded(1024, 0)]
    assert all_reduce.latency <= 2 * math.log2(1024)
    assert run(partial(broadcast, root=5), hosts, 1, BYTE).latency <= math.log2(1024)


def test_a_barrier_on_1024_ranks_takes_ten_rounds():
    assert run(moves.barrier, (0,) * 1024, 0, BYTE).latency == 10


@pytest.mark.parametrize("hosts", SPREAD, ids=str)
def test_a_broadcast_crosses_to_each_host_once(hosts):
    for root in range(len(hosts)):
        sent = run(partial(broadcast, root=root), hosts, 3, BYTE).sent
        arrivals = [(hosts[b], nbytes) for (a, b), nbytes in sent.items() if hosts[a] != hosts[b]]
        assert sorted(arrivals) == [(host, 3) for host in sorted({*hosts} - {hosts[root]})]


@pytest.mark.parametrize("ranks_by_host", [(4, 4), (2, 2), (1, 7), (3, 3, 3), (8,) * 4, (1,) * 5], ids=str)
@pytest.mark.parametrize("nbytes", [2**20, 2**30])
def test_in_a_large_all_reduce_a_host_sends_about_twice_the_array(ranks_by_host, nbytes):
    hosts = tuple(host for host, ranks in enumerate(ranks_by_host) for _ in range(ranks))
    for host in set(hosts):
        ranks = [rank for rank in range(len(hosts)) if hosts[rank] == host]
        schedules = [chosen("all_reduce", nbytes)(Layout(rank, hosts)) for rank in ranks]
        sends = [step for schedule in schedules for steps in schedule for step in steps if isinstance(step, Send)]
        assert sum(len(range(*send.span.bounds(nbytes))) for send in sends if hosts[send.peer] != host) <= 2.2 * nbytes
