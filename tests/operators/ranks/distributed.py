"""`mint.distributed` and `ops.communication` on 4 ranks: on the world, and on a group without rank 0."""

from types import SimpleNamespace

import numpy as np
import pytest

import collectives
from collectives import MismatchError, Parameter, Tensor, float32, jit
from collectives.common.api import _pynative_executor
from collectives.communication import comm_func
from collectives.mint import distributed as dist
from collectives.ops import communication, zeros
from tests.operators.cells import assert_same, line_of, refused

dist.init_process_group()
world = collectives.init()


@pytest.fixture(params=[None, [3, 1, 2]], ids=["world", "group"])
def g(request):
    name = request.param and dist.new_group(request.param)
    if name == "":
        pytest.skip("not a member")
    ranks = dist.get_process_group_ranks(name)
    rank, size = dist.get_rank(name), dist.get_world_size(name)
    left, right = ranks[rank - 1], ranks[(rank + 1) % size]
    return SimpleNamespace(name=name, ranks=ranks, rank=rank, size=size, left=left, right=right)


@pytest.fixture(params=[False, True], ids=["blocking", "async"])
def run(request, g):
    def run(function, *args):
        handle = function(*args, group=g.name, async_op=request.param)
        assert (handle is not None) == request.param
        if handle:
            handle.wait()
            assert handle.is_completed()

    return run


def values(rank, *shape):
    return np.random.default_rng(rank).integers(1, 9, shape).astype(np.float32)


def assert_all_same(tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_same(tensor, array)


def test_process_groups():
    name = dist.new_group([3, 1])
    assert dist.new_group() == "hccl_world_group" and dist.get_backend() == "hccl"
    if world.rank in (1, 3):
        assert dist.get_process_group_ranks(name) == [1, 3] and dist.get_rank(name) == world.rank // 2
        assert (dist.get_global_rank(name, 1), dist.get_group_rank(name, 3), dist.get_world_size(name)) == (3, 1, 2)
        dist.destroy_process_group(name)
        with pytest.warns(UserWarning, match="no group named"):
            assert dist.get_rank(name) == -1
    else:
        assert (name, dist.get_rank(name), dist.get_world_size(name)) == ("", -1, -1)
        with refused(RuntimeError, "not a member"):
            dist.barrier(name)


def test_reductions(g, run):
    xs = [values(rank, 2 * g.size, 3) for rank in g.ranks]
    mine, total = xs[g.rank], sum(xs)
    run(dist.all_reduce, x := Tensor(mine), "max")
    assert_same(x, np.max(xs, 0))
    run(dist.reduce, x := Parameter(mine), g.ranks[1])
    assert_same(x, total if g.rank == 1 else mine)
    run(dist.reduce_scatter_tensor, out := zeros((2, 3)), Tensor(mine), "avg")
    assert_same(out, np.split(total / g.size, g.size)[g.rank])

    rows = [2 * g.size - 1, 0, 1, 0][: g.size]
    cuts = np.cumsum(rows)[:-1]
    run(dist.reduce_scatter_tensor_uneven, out := zeros((rows[g.rank], 3)), Tensor(mine), rows)
    assert_same(out, np.split(total, cuts)[g.rank])
    run(dist.reduce_scatter, out := zeros((rows[g.rank], 3)), [Tensor(part) for part in np.split(mine, cuts)])
    assert_same(out, np.split(total, cuts)[g.rank])


def test_moving_equal_blocks(g, run):
    xs = [values(rank, 2, 3) for rank in g.ranks]
    mine, joined, root, is_root = Tensor(xs[g.rank]), np.concatenate(xs), g.ranks[2], g.rank == 2
    run(dist.barrier)
    run(dist.broadcast, x := Tensor(mine), root)
    assert_same(x, xs[2])
    for whole in (joined, np.stack(xs)):
        run(dist.all_gather_into_tensor, out := zeros(whole.shape), mine)
        assert_same(out, whole)
    run(communication.gather_into_tensor, out := zeros(joined.shape), mine, root)
    assert_same(out, joined * is_root)
    run(communication.scatter_tensor, out := zeros((2, 3)), Tensor(joined * is_root), root)
    assert_same(out, xs[g.rank])
    run(dist.gather, mine, outs := [zeros((2, 3)) for _ in xs], root)
    assert_all_same(outs, [x * is_root for x in xs])
    run(dist.scatter, out := zeros((2, 3)), outs if is_root else None, root)
    assert_same(out, xs[g.rank])


def test_moving_uneven_blocks(g, run):
    xs = [values(rank, rank, 2) for rank in g.ranks]
    run(dist.all_gather, outs := [zeros(x.shape) for x in xs], Tensor(xs[g.rank]))
    assert_all_same(outs, xs)
    run(dist.all_gather_into_tensor_uneven, out := zeros((sum(g.ranks), 2)), Tensor(xs[g.rank]), g.ranks)
    assert_same(out, np.concatenate(xs))

    counts = np.arange(g.size**2).reshape(g.size, g.size) % 5
    blocks = [[values(10 * i + j, n, 2) for j, n in enumerate(row)] for i, row in enumerate(counts)]
    sent, received = blocks[g.rank], [row[g.rank] for row in blocks]
    run(dist.all_to_all, outs := [zeros(x.shape) for x in received], [Tensor(x) for x in sent])
    assert_all_same(outs, received)
    x, expected = Tensor(np.concatenate(sent)), np.concatenate(received)
    run(dist.all_to_all_single, out := zeros(expected.shape), x, counts[:, g.rank].tolist(), counts[g.rank].tolist())
    assert_same(out, expected)
    run(comm_func.all_to_all_v_c, out := zeros(expected.shape), x, counts.ravel().tolist())
    assert_same(out, expected)
    run(dist.all_to_all_single, out := zeros(g.size), Tensor(np.arange(g.size) + 10 * g.rank, float32))
    assert out.tolist() == [g.rank + 10 * source for source in range(g.size)]


def test_results_reach_the_base_of_a_view(g, run):
    table = zeros((2, g.size))
    run(dist.all_gather, list(table.T), Tensor([world.rank, 1.0]))
    run(dist.all_reduce, table[1])
    assert table.tolist() == [g.ranks, [g.size] * g.size]


def test_a_repeated_call_follows_its_tensors_counts_and_group():
    x, out = Tensor([world.rank] * 4), Tensor([0] * 4)
    dist.all_to_all_single(x, x)
    dist.all_to_all_single(out, x)
    assert (x.tolist(), out.tolist()) == ([0, 1, 2, 3], [world.rank] * 4)
    for shift in (1, 2):
        sent, received = (Tensor(4 * np.roll([1, 0, 0, 0], world.rank + step)) for step in (shift, -shift))
        dist.all_to_all_single(x, out, received, sent)
        assert x.tolist() == [(world.rank - shift) % 4] * 4
    for _ in range(2):
        dist.barrier(name := dist.new_group([0, 1, 2, 3]))
        dist.destroy_process_group(name)
        with refused(RuntimeError, "no group named"):
            dist.barrier(name)


def test_a_mismatch_in_the_background_names_the_line_that_started_it(g):
    for start in (
        lambda: dist.irecv(zeros(2), g.left, g.name),
        lambda: dist.irecv(zeros(2), g.left, g.name),
    ):
        dist.send(zeros(3), g.right, g.name)
        with refused(MismatchError, line_of(start), "sent float32[3]"):
            start().wait()


def test_messages(g):
    mine, theirs = Tensor(values(world.rank, 3)), values(g.left, 3)
    early, late, batched = zeros(3), zeros(3), zeros(3)
    receiving = dist.irecv(early, g.left, g.name, tag=7)
    assert dist.send(mine, g.right, g.name) is None
    dist.isend(-mine, g.right, g.name, tag=7).wait()
    assert dist.recv(late, g.left, g.name) == 0
    assert_same(early, -theirs)  # reading waits
    assert receiving.is_completed()
    batch = [dist.P2POp(communication.irecv, batched, g.left, g.name), dist.P2POp("isend", mine, g.right, g.name)]
    (handle,) = dist.batch_isend_irecv(batch)
    handle.wait()
    by_shape = comm_func.P2POp("irecv", (3,), g.left, recv_dtype=float32)
    new, _ = comm_func.batch_isend_irecv([by_shape, comm_func.P2POp("isend", mine, g.right)], g.name)
    assert_all_same([late, batched, new], [theirs] * 3)


def test_one_row_is_sent_while_another_is_awaited(g):
    rows = Tensor([[0, 0], [world.rank] * 2])
    dist.irecv(rows[0], g.left, g.name)
    dist.isend(rows[1], g.right, g.name)
    _pynative_executor.sync()
    assert rows.tolist() == [[g.left] * 2, [world.rank] * 2]


def test_objects(g):
    root, is_root, everyones = g.ranks[1], g.rank == 1, [{"rank": rank} for rank in g.ranks]
    dist.all_gather_object(out := [None] * g.size, everyones[g.rank], g.name)
    assert out == everyones
    dist.gather_object(everyones[g.rank], out := [None] * g.size if is_root else None, root, g.name)
    assert out == (everyones if is_root else None)
    dist.scatter_object_list(out := [None], everyones if is_root else None, root, g.name)
    assert out == [everyones[g.rank]]
    dist.broadcast_object_list(out := [world.rank, "text"], root, g.name)
    assert out == [root, "text"]
    for _ in range(2):
        dist.send_object_list([world.rank, None], g.right, g.name)
    assert dist.recv_object_list(out := [0, 0], g.left, g.name) == 0 and out == [g.left, None]
    with refused(MismatchError, "sent 2 objects", __file__):
        dist.recv_object_list([0], g.left, g.name)


def test_in_a_graph(g):
    @jit
    def step(x):
        total, rows = x * 1, [zeros(2) for _ in g.ranks]
        dist.all_reduce(total, group=g.name, async_op=True).wait()
        dist.all_gather(rows, x, g.name)
        dist.all_to_all(swapped := [zeros((1, 2)) for _ in g.ranks], rows, g.name)
        dist.reduce_scatter(mine := zeros(2), rows, group=g.name)
        return total, mine, *rows, *swapped

    for scale in (1, 2):
        xs = [values(rank, 2) * scale for rank in g.ranks]
        assert_all_same(step(xs[g.rank]), [sum(xs), g.size * xs[g.rank], *xs, *[xs[g.rank][None]] * g.size])
    with refused(TypeError, "all_reduce", "outside"):
        jit(dist.all_reduce)(zeros(2))
    with refused(TypeError, "objects cannot travel in a graph"):
        jit(lambda: dist.broadcast_object_list([1]))()


def test_ops_communication_can_return_new_tensors(g):
    xs, f = [values(rank, g.size) for rank in g.ranks], communication
    x, column = Tensor(xs[g.rank]), np.stack(xs)[:, g.rank]
    f.set_comm_ops_inplace(False)
    try:
        assert_same(f.all_reduce(x, group=g.name, async_op=True)[0], sum(xs))
        assert_same(f.all_gather_into_tensor(None, x, g.name)[0], np.concatenate(xs))
        assert_same(f.reduce_scatter_tensor(None, x, group=g.name)[0], sum(xs)[g.rank, None])
        assert_same(f.all_to_all_single(None, x, group=g.name)[0], column)
        assert_all_same(f.all_to_all([()] * g.size, list(x), g.name)[0], column)
        f.send(x, g.right, g.name)
        f.isend(x, g.right, g.name).wait()
        assert_all_same([f.recv(x, g.left, g.name), f.irecv(x, g.left, g.name)[0]], [xs[g.rank - 1]] * 2)
        assert_same(x, xs[g.rank])
        with refused(ValueError, "broadcast at", "only in place"):
            f.broadcast(x, 0)
        assert dist.all_reduce(Tensor(x), group=g.name) is None
        f.set_comm_ops_inplace(True, ["all_reduce"])
        assert f.all_reduce(x, group=g.name) is None
    finally:
        f.set_comm_ops_inplace(True)


def test_mistakes_name_the_function_and_the_line():
    x, four = zeros((4, 2)), [zeros((4, 2))] * 4
    for kind, name, mistake in [
        (TypeError, "all_reduce", lambda: dist.all_reduce(np.ones(2))),
        (TypeError, "all_reduce", lambda: dist.all_reduce(x, "mean")),
        (TypeError, "all_reduce", lambda: dist.all_reduce(x, group=1)),
        (TypeError, "all_reduce", lambda: communication.all_reduce(x, async_op=1)),
        (RuntimeError, "all_reduce", lambda: dist.all_reduce(x, group="unheard of")),
        (TypeError, "broadcast", lambda: dist.broadcast(x, "0")),
        (RuntimeError, "reduce", lambda: dist.reduce(x, 4)),
        (ValueError, "all_gather_into_tensor", lambda: dist.all_gather_into_tensor(zeros((2, 16)), x)),
        (TypeError, "all_gather_into_tensor", lambda: dist.all_gather_into_tensor(zeros((16, 2), int), x)),
        (ValueError, "all_gather_into_tensor_uneven", lambda: dist.all_gather_into_tensor_uneven(x, x, [1, 1, 1, 1])),
        (ValueError, "reduce_scatter_tensor", lambda: dist.reduce_scatter_tensor(x, x)),
        (TypeError, "all_gather", lambda: dist.all_gather(four[1:], x)),
        (TypeError, "reduce_scatter", lambda: dist.reduce_scatter(x[0], four)),
        (TypeError, "gather", lambda: dist.gather(x[0], four, world.rank)),
        (ValueError, "all_to_all_single", lambda: dist.all_to_all_single(x, x[1:])),
        (ValueError, "send", lambda: dist.send(x, world.rank)),
        (TypeError, "P2POp", lambda: dist.P2POp(dist.send, x, 0)),
        (TypeError, "batch_isend_irecv", lambda: dist.batch_isend_irecv([])),
        (TypeError, "all_gather_object", lambda: dist.all_gather_object([None], 1)),
        (TypeError, "new_group", lambda: dist.new_group((0, 1))),
        (ValueError, "init_process_group", lambda: dist.init_process_group("gloo")),
        (ValueError, "set_comm_ops_inplace", lambda: communication.set_comm_ops_inplace(False, ["barrier"])),
    ]:
        with refused(kind, f"at {line_of(mistake)}: ") as caught:
            mistake()
        assert str(caught.value).startswith(f"{name} ")
    dist.barrier()
