"""Every communication primitive against numpy, on 4 ranks: in both modes, on the world and on an unsorted group."""

import pickle
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from collectives import MismatchError, Tensor, float32, ops
from collectives.communication import comm_func, create_group, get_rank, init
from tests.operators.cells import Calls, assert_same, call, line_of, refused

init()
pytestmark = pytest.mark.usefixtures("mode")
UNSORTED = [3, 0, 2]
FOLDS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply, "avg": np.add}


class Members(NamedTuple):
    name: str | None
    ranks: list[int]
    rank: int
    size: int

    def values(self, *shape, dtype=np.float32):
        """A different array for each member."""
        return [np.random.default_rng(rank).integers(1, 5, shape).astype(dtype) for rank in self.ranks]

    @property
    def sides(self):
        return (self.rank - 1) % self.size, (self.rank + 1) % self.size


@pytest.fixture(params=[None, "unsorted"])
def g(request):
    ranks = UNSORTED if request.param else [0, 1, 2, 3]
    if get_rank() not in ranks:
        pytest.skip("not a member")
    if request.param:
        create_group(request.param, ranks)
    return Members(request.param, ranks, ranks.index(get_rank()), len(ranks))


def fold(op, arrays):
    total = reduce(FOLDS[op], arrays)
    return total / len(arrays) if op == "avg" else total


@pytest.mark.parametrize("op", FOLDS)
def test_reductions(g, op):
    xs = g.values(2 * g.size, 3)
    x, total = xs[g.rank], fold(op, xs)
    assert_same(call(ops.AllReduce(op, g.name), x), total)
    assert_same(call(ops.ReduceScatter(op, g.name), x), np.split(total, g.size)[g.rank])
    assert_same(call(ops.Reduce(1, op, g.name), x), total if g.rank == 1 else np.zeros(1, np.float32))
    sizes = [x.size - 5, 0, 5, 0][: g.size]
    piece = np.split(total.ravel(), np.cumsum(sizes))[g.rank]
    assert_same(call(ops.ReduceScatterV(op, g.name), x.ravel(), sizes), piece)


def test_every_dtype_reduces(g):
    for dtype in [bool, "int8", "uint16", "int64", "float16", ml_dtypes.bfloat16, "longdouble", "complex64"]:
        xs = g.values(5, dtype=dtype)
        assert_same(call(ops.AllReduce(group=g.name), xs[g.rank]), fold("sum", xs))


@pytest.mark.parametrize("dtype", ["float16", "bool", "datetime64[s]", "U3", "i2,f4", ml_dtypes.bfloat16])
def test_moving_data(g, dtype):
    xs = g.values(2 * g.size, 3, dtype=dtype)
    x, joined = xs[g.rank], np.concatenate(xs)
    assert_same(call(ops.AllGather(g.name), x), joined)
    assert_same(call(ops.CollectiveGather(2, g.name), x), joined if g.rank == 2 else np.zeros(1, dtype))
    assert_same(call(ops.CollectiveScatter(1, g.name), x), np.split(xs[1], g.size)[g.rank])
    whole, row = call(ops.Broadcast(2, g.name), (x, x[0]))
    assert_same(whole, xs[2])
    assert_same(row, xs[2][0])


def test_0d_tensors(g):
    xs = g.values()
    assert_same(call(ops.AllReduce(group=g.name), xs[g.rank]), fold("sum", xs))
    assert_same(call(ops.AllGather(g.name), xs[g.rank]), np.stack(xs))


@pytest.mark.parametrize(("split", "concat"), [(0, 0), (0, 1), (2, 0), (-1, -2)])
def test_all_to_all(g, split, concat):
    xs = g.values(g.size, 2, 2 * g.size)
    expected = np.concatenate([np.split(x, g.size, split)[g.rank] for x in xs], concat)
    assert_same(call(ops.AlltoAll(g.size, split, concat, g.name), xs[g.rank]), expected)


@pytest.mark.parametrize("container", [list, tuple, Tensor])
def test_uneven_exchanges(g, container):
    counts = np.arange(g.size**2).reshape(g.size, g.size) % 5
    pieces = [[np.arange(2 * n) + 100 * i + 10 * j for j, n in enumerate(row)] for i, row in enumerate(counts)]
    x, expected = np.concatenate(pieces[g.rank]), np.concatenate([row[g.rank] for row in pieces])
    sent, received = container(counts[g.rank].tolist()), container(counts[:, g.rank].tolist())
    assert_same(call(ops.AlltoAllV(g.name, block_size=2), x, sent, received), expected)
    assert_same(call(ops.AlltoAllVC(g.name, 2), x, container(counts.ravel().tolist())), expected)
    assert_same(call(ops.AlltoAllVC(g.name, 2, transpose=True), x, container(counts.T.tolist())), expected)

    xs = [np.full((rank, 2), rank) for rank in range(g.size)]
    joined = call(ops.AllGatherV(g.name), xs[g.rank], container([x.size for x in xs]))
    assert_same(joined, np.concatenate(xs, axis=None))


def test_one_cell_follows_counts_that_change(g):
    cell = Calls(lambda x, counts: ops.ReduceScatterV(group=g.name)(x, counts * 2))
    for owner in [0, 1, 0]:
        result = cell(np.ones(2), Tensor([int(rank == owner) for rank in range(g.size)]))
        assert_same(result, np.full(2 if g.rank == owner else 0, float(g.size)))


def test_send_and_receive_match_by_tag(g):
    xs, (left, right) = g.values(2, 3), g.sides

    def ring(x):
        tokens = ops.Send(1, right, g.name)(x), ops.Send(2, right, g.name)(-x)
        second = ops.Receive(2, left, [2, 3], float32, g.name)()
        first = ops.Receive(1, left, [2, 3], float32, g.name)(x)
        ops.Barrier(g.name)()
        return ops.Depend()(first, tokens), second

    first, second = call(ring, xs[g.rank])
    assert_same(first, xs[left])
    assert_same(second, -xs[left])


def test_batch_and_neighbor_exchange(g):
    xs, (left, right) = g.values(2, 3), g.sides
    batch = ops.BatchISendIRecv(["irecv", "isend"], [left, right], [(2, 3)], [float32], g.name)
    arrived, zero = call(batch, (xs[g.rank],))
    assert_same(arrived, xs[left])
    assert_same(zero, np.float32(0))

    exchange = ops.NeighborExchange([left, right], [right, left], ([2, 3], [3]), ([2, 3], [3]), float32, g.name)
    from_right, from_left = call(exchange, (xs[g.rank], xs[g.rank][0]))
    assert_same(from_right, xs[right])
    assert_same(from_left, xs[left][0])


@pytest.mark.parametrize("periodic", [False, True])
def test_halo_exchange(g, periodic):
    rows, columns = (2, 2) if g.size == 4 else (1, 3)
    row, column = divmod(g.rank, columns)
    whole = np.arange(2 * rows * 3 * columns * 4).reshape(1, 2, rows * 3, columns * 4)

    def neighbour(down, across):
        r, c = row + down, column + across
        return r % rows * columns + c % columns if periodic or (0 <= r < rows and 0 <= c < columns) else -1

    ids = [neighbour(*step) for step in [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]]
    halo = ops.NeighborExchangeV2(ids, [2, 1, 1, 3], ids, [1, 2, 3, 1], "NCHW", g.name)
    result = call(halo, whole[..., row * 3 : row * 3 + 3, column * 4 : column * 4 + 4])

    ys, xs = np.arange(row * 3 - 1, row * 3 + 5), np.arange(column * 4 - 3, column * 4 + 5)
    if not periodic:
        ys, xs = ys[(ys >= 0) & (ys < rows * 3)], xs[(xs >= 0) & (xs < columns * 4)]
    assert_same(result, whole.take(ys, 2, mode="wrap").take(xs, 3, mode="wrap"))


def test_a_halo_needs_only_the_lengths_of_its_own_sides():
    ids, lengths = [
        ([-1, -1, 1, 3, 2, -1, -1, -1], [0, 1, 0, 1]),
        ([-1, -1, -1, -1, 3, 2, 0, -1], [0, 1, 1, 0]),
        ([0, 1, 3, -1, -1, -1, -1, -1], [1, 0, 0, 1]),
        ([1, -1, -1, -1, -1, -1, 2, 0], [1, 0, 1, 0]),
    ][get_rank()]
    whole, (r, c) = np.arange(16).reshape(1, 1, 4, 4), divmod(get_rank(), 2)
    halo = ops.NeighborExchangeV2(ids, lengths, ids, lengths, "NCHW")
    assert_same(call(halo, whole[..., 2 * r : 2 * r + 2, 2 * c : 2 * c + 2]), whole[..., r : r + 3, c : c + 3])


def test_functions_take_world_ranks(g):
    xs, f, last = g.values(g.size, 2), comm_func, g.size - 1
    total, root, zero = fold("sum", xs), g.ranks[last], np.zeros(1, np.float32)
    for function, expected in [
        (lambda x: f.reduce(x, root, group=g.name), total if g.rank == last else zero),
        (lambda x: f.gather_into_tensor(x, root, g.name), np.concatenate(xs) if g.rank == last else zero),
        (lambda x: f.broadcast(x, root, g.name), xs[last]),
        (lambda x: f.scatter_tensor(x, root, g.name), xs[last][g.rank : g.rank + 1]),
    ]:
        assert_same(call(function, xs[g.rank]), expected)
    assert call(lambda: f.barrier(g.name)) is None


@pytest.mark.parametrize("async_op", [False, True])
def test_functions_with_handles(g, async_op):
    xs, f, how = g.values(g.size, 2), comm_func, {"group": g.name, "async_op": async_op}
    mine, size, rank = np.stack([x[g.rank] for x in xs]), g.size, g.rank

    def awaited(result, handle):
        assert (handle is not None) == async_op
        if async_op:
            handle.wait()
            assert handle.is_completed()
        return result

    def all_of_them(x):
        uneven = np.full((size * rank, 2), rank), list(range(size)), [rank] * size
        return (
            awaited(*f.all_reduce(x, "max", **how)),
            awaited(*f.all_gather_into_tensor(x, **how)),
            awaited(*f.reduce_scatter_tensor(x, **how)),
            awaited(*f.all_to_all_single_with_output_shape((size, 2), x, **how)),
            awaited(*f.all_to_all_single_with_output_shape((sum(range(size)), 2), *uneven, **how)),
            *awaited(*f.all_to_all_with_output_shape([(2,)] * size, list(x), **how)),
        )

    uneven = np.concatenate([np.full((source, 2), source) for source in range(size)])
    expected = [fold("max", xs), np.concatenate(xs), fold("sum", xs)[rank : rank + 1], mine, uneven, *mine]
    for result, array in zip(call(all_of_them, xs[rank]), expected, strict=True):
        assert_same(result, array)


def test_point_to_point_functions(g):
    xs, f = g.values(3), comm_func
    left, right = (g.ranks[side] for side in g.sides)

    def ring(x):
        early, receiving = f.irecv(x, left, g.name, tag=7)
        sending = f.isend(x, right, g.name, tag=7)
        f.send(x, right, g.name)
        late = f.recv(x, left, g.name)
        sending.wait()
        receiving.wait()
        batch = f.batch_isend_irecv([f.P2POp("isend", x, right), f.P2POp("irecv", x, left)], g.name)
        return early, late, batch[1]

    for result in call(ring, xs[g.rank]):
        assert_same(result, xs[g.sides[0]])


def test_what_arrives_is_checked(g):
    left, right = g.sides
    x, ones = Tensor(np.ones(g.size, np.float32)), [1] * g.size
    wrong = [2 if rank == left else 1 for rank in range(g.size)]
    send = ops.Send(0, right, g.name)
    for name, function in [
        ("AlltoAllV", lambda: ops.AlltoAllV(g.name)(x, ones, wrong)),
        ("AllGatherV", lambda: ops.AllGatherV(g.name)(x[:1], wrong)),
        ("Receive", lambda: (send(x), ops.Receive(0, left, [9], float32, g.name)())),
        ("Receive", lambda: (send(x), ops.Receive(0, left, [g.size], np.int32, g.name)())),
    ]:
        with refused(MismatchError, name, line_of(function), f"from rank {left}") as caught:
            call(function)
        assert caught.value.ranks == sorted([get_rank(), g.ranks[left]])


def test_a_mismatch_between_ranks_names_the_users_line(mode):
    create_group(name := f"revoked in mode {mode}", [0, 1, 2, 3])
    function = lambda x: ops.AllReduce(group=name)(x) + x * 2  # noqa: E731
    with refused(MismatchError, line_of(function).rpartition("/")[2]) as caught:  # a report shortens the path
        call(function, np.ones(3 + get_rank() % 2))
    assert "_operators" not in str(caught.value)


def test_mistakes_name_the_operator_and_the_line(g):
    x, n, nobody = Tensor(np.ones((5, 2), np.int32)), g.size, [-1] * 8
    corner_alone, top_only = [-1, 0, *nobody[2:]], [0, *nobody[1:]]
    for kind, name, function in [
        (ValueError, "ReduceScatter", lambda: ops.ReduceScatter(group=g.name)(x)),
        (ValueError, "CollectiveScatter", lambda: ops.CollectiveScatter(0, g.name)(x)),
        (TypeError, "AllReduce", lambda: ops.AllReduce("avg", g.name)(x)),
        (ValueError, "AllReduce", lambda: ops.AllReduce("mean")),
        (TypeError, "AllReduce", lambda: ops.AllReduce(group=3)),
        (TypeError, "AllGather", lambda: ops.AllGather(g.name)([1, 2])),
        (RuntimeError, "AllGather", lambda: ops.AllGather("unheard of")(x)),
        (TypeError, "Broadcast", lambda: ops.Broadcast(0, g.name)(x)),
        (ValueError, "Broadcast", lambda: ops.Broadcast(n, g.name)((x,))),
        (RuntimeError, "CollectiveGather", lambda: ops.CollectiveGather(-1)),
        (ValueError, "AlltoAll", lambda: ops.AlltoAll(2, 1, 0, g.name)(x)),
        (ValueError, "AlltoAllV", lambda: ops.AlltoAllV(g.name)(x[0], [1] * n, [1] * n)),
        (ValueError, "AllGatherV", lambda: ops.AllGatherV(g.name)(x, [10])),
        (ValueError, "Send", lambda: ops.Send(-1, 0)),
        (ValueError, "Receive", lambda: ops.Receive(0, n, [1], float32, g.name)()),
        (ValueError, "BatchISendIRecv", lambda: ops.BatchISendIRecv(["irecv"], [0])),
        (ValueError, "NeighborExchange", lambda: ops.NeighborExchange([0], [], [], [[3]], float32, g.name)((x,))),
        (ValueError, "corner", lambda: ops.NeighborExchangeV2(nobody, [1] * 4, corner_alone, [1] * 4)),
        (ValueError, "top", lambda: ops.NeighborExchangeV2(top_only, [6] * 4, nobody, [0] * 4)(x[None, None])),
        (RuntimeError, "broadcast", lambda: comm_func.broadcast(x, 9, g.name)),
        (TypeError, "all_reduce (AllReduce)", lambda: comm_func.all_reduce(x, "avg", g.name)),
    ]:
        with refused(kind, name, line_of(function)):
            call(function)
    assert_same(call(ops.AllReduce(group=g.name), x), np.full((5, 2), n, np.int32))


def test_primitives_from_a_pickle_of_the_first_release_communicate():
    held = pickle.loads((Path(__file__).parents[1] / "first_release.pickle").read_bytes())["communicating"]
    assert_same(call(held.total, np.array([get_rank()])), [3])
    if get_rank() == 0:  # the batch sends to rank 0, and receives from it
        assert_same(call(held.batch, (held.send.tensor,))[1], [1, 2])
