"""Fusion and overlap in graphs without labels, on 4 ranks."""

import random

import numpy as np
import pytest

import collectives
from collectives import MismatchError, Parameter, Tensor, float32, jit, ops
from collectives._operators.primitive import Primitive, Step, spec_of
from tests.operators.cells import Calls, assert_same, line_of, ops_of, refused

world = collectives.init()
rank = world.rank


def all_reduce(x, fusion=1, op="sum"):
    return ops.AllReduce(op).add_prim_attr("fusion", fusion)(x)


def transfers(function, *inputs):
    """How many AllReduces the graph has, once its results are seen to be eager mode's."""
    for compiled, eager in zip(jit(function)(*inputs), Calls(function)(*inputs), strict=True):
        assert_same(compiled, eager.asnumpy())
    return ops_of(Calls(function).compile(*inputs)).count("AllReduce")


x = Tensor(np.random.default_rng(rank).normal(size=(2, 3)), float32)


@pytest.mark.parametrize(
    ("expected", "function"),
    [
        (1, lambda x: [all_reduce(x * i) + 1 for i in range(20)]),
        (1, lambda x: [all_reduce(part) for part in (x, x[0], x[0, 0], x[:0])]),
        (3, lambda x: [all_reduce(x * i, fusion=0) for i in range(3)]),
        (2, lambda x: [all_reduce(x * i, fusion=1 + i % 2) for i in range(6)]),
        (5, lambda x: [all_reduce(x * i, op=op) for i in range(2) for op in ("sum", "max", "min", "prod", "avg")]),
        (4, lambda x: [all_reduce((x * 9).astype(dtype)) for dtype in ["f2", "i1", "?", "c8"] * 2]),
        (2, lambda x: [all_reduce(all_reduce(x * i)) for i in range(3)]),
        (3, lambda x: [all_reduce(all_reduce(x, 1), 2), all_reduce(all_reduce(x, 2), 1)]),
        (1, lambda x: [all_reduce(x), ops.AllGather()(x), all_reduce(-x)]),
    ],
)
def test_fusion(expected, function):
    assert transfers(function, x) == expected


def test_updates_between_all_reduces_do_not_keep_them_apart():
    weights = [Parameter(np.zeros((2, 3), np.float32)) for _ in range(3)]

    def step(x):
        for weight in weights:
            weight -= all_reduce(x)

    assert ops_of(Calls(step).compile(x)).count("AllReduce") == 1
    jit(step)(x)
    for weight in weights:
        assert_same(weight, -world.all_reduce(x))


def test_ranks_may_feed_a_collective_between_fused_ones_differently():
    def function(x):
        first = all_reduce(x)
        return *ops.Broadcast(0)((first if rank == 0 else x,)), all_reduce(-x)

    assert transfers(function, x) == 1


def test_ranks_whose_all_reduces_depend_differently_start_them_in_one_order():
    def function(x):
        a, b = all_reduce(x, 1), all_reduce(x * 10, 2)
        return a, b, all_reduce(a + b if rank else a, 1), all_reduce(b, 2)

    assert transfers(function, x) == 4


def test_ranks_that_fuse_different_calls_of_equal_shapes_are_a_mismatch():
    def function(x):
        first = all_reduce(x)
        return first, all_reduce(first if rank else x), all_reduce(x if rank else first)

    with refused(MismatchError, "different calls", "[0, 2]" if rank else "[0, 1]", __file__):
        jit(function)(x)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_mix_of_transfers_returns_eager_modes_results(seed):
    def function(x, weight):
        draw, values = random.Random(seed), [x, weight]
        for _ in range(30):
            a, b = draw.choice(values), draw.choice(values)
            match draw.randrange(10):
                case 0:
                    values.append(ops.AllGather()(a)[2:4])
                case 1:
                    ops.Send(0, (rank + 1) % 4)(a)
                    values.append(ops.Receive(0, (rank - 1) % 4, a.shape, float32)())
                case 2:
                    ops.Assign()(weight, a)
                case 3 | 4:
                    values.append(np.tanh(a - b) if rank else a + b)
                case _:
                    values.append(all_reduce(a, fusion=draw.randrange(3), op="avg"))
        return values

    for compiled, eager in zip(jit(function)(x, Parameter(x)), function(x, Parameter(x)), strict=True):
        assert_same(compiled, eager.asnumpy())


def test_nothing_is_fused_across_a_message():
    def relay(x):
        first = all_reduce(x)
        if rank % 2:
            x = ops.Receive(0, rank - 1, x.shape, float32)()
        else:
            ops.Send(0, rank + 1)(first)
        return first, all_reduce(x)

    assert transfers(relay, x) == 2


@pytest.mark.parametrize("op", ["sum", "max", "min", "prod", "avg"])
def test_fused_shapes_must_agree_although_their_total_does(op):
    both = lambda a, b: (all_reduce(a, op=op), all_reduce(b, op=op))  # noqa: E731
    with refused(MismatchError, "different shapes", __file__):
        jit(both)(*[np.ones(2), np.ones(3)][:: -1 if rank == 2 else 1])


def test_communication_keeps_its_order_and_is_never_pruned():
    weight = Parameter(x)

    def unused(x):
        ops.AllGather()(np.tanh(x))
        ops.Assign()(weight, x)
        ops.Barrier()()
        ops.AllReduce()(x) + 1

    graph = Calls(unused).compile(x)
    assert [op for op in ops_of(graph) if op != "Parameter"] == [
        "Input",
        "tanh",
        "AllGather",
        "Assign",
        "Barrier",
        "AllReduce",
    ]
    assert graph.nodes[-1].attrs["group_rank_ids"] == [0, 1, 2, 3]


def test_counts_from_communication_are_refused_at_compile_time():
    gather = lambda x: ops.AllGatherV()(x, ops.AllGather()(Tensor([6])))  # noqa: E731
    with refused(TypeError, "AllGatherV", line_of(gather), "compile time"):
        Calls(gather).compile(x)


class Tells(Primitive):
    """Passes its input on, and calls a function when it runs."""

    def rule(self, x, tell):
        return Step([x], spec_of(x), lambda array: (tell(), array)[1])


def test_an_independent_node_runs_while_a_peer_is_late():
    """The others join only after rank 0 has run a node that comes after the first use of the result."""
    with world.subgroup(range(4)) as side:
        if rank:
            side.recv(0)
        tell = lambda: [side.send(0, peer) for peer in (1, 2, 3) if rank == 0]  # noqa: E731
        total, _ = jit(lambda x: (ops.AllReduce()(x) * 2, Tells()(np.tanh(x), tell)))(x)
    assert_same(total, world.all_reduce(x) * 2)


def test_a_transfer_starts_before_earlier_independent_nodes():
    """Rank 0's first node ends only when the others have their result."""
    with world.subgroup(range(4)) as side:
        wait = lambda: [side.recv(peer) for peer in (1, 2, 3) if rank == 0]  # noqa: E731
        _, total = jit(lambda x: (Tells()(x, wait), ops.AllReduce()(x)))(x)
        if rank:
            side.send(0, 0)
    assert_same(total, world.all_reduce(x))


def test_nothing_is_sent_before_an_earlier_barrier_is_passed():
    if rank == 0:
        jit(lambda x: (ops.Barrier()(), ops.Send(5, 1)(x)))(x)
        return
    if rank == 1:
        early = world.irecv(0, 5)
        with pytest.raises(TimeoutError):
            early.wait(0.3)
    world.barrier()
    if rank == 1:
        assert early.wait().shape == x.shape
