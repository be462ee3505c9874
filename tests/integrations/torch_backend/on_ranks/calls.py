"""Each call against gloo on the same inputs, or against plain torch where gloo lacks it."""

import os
from functools import reduce

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import collectives

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS, ROOT = range(SIZE), SIZE - 1
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def gloo():
    return dist.new_group(backend="gloo")


def draw(*shape, dtype=torch.float32, rank=RANK, seed=0):
    """Small whole numbers, so that gloo's order of folding gives the same bits as ours."""
    return torch.randint(1, 5, shape, generator=torch.Generator().manual_seed(100 * seed + rank)).to(dtype)


def finish(*works):
    for work in filter(None, works):
        work.wait()


def same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


# Each returns the call's outputs, from `x(*leading axes, seed=)`, which makes a tensor.


def all_reduce(x, **options):
    finish(dist.all_reduce(tensor := x(), **options))
    return tensor


def broadcast(x, **options):
    finish(dist.broadcast(tensor := x(), ROOT, **options))
    return tensor


def reduce_to_root(x, **options):
    finish(dist.reduce(tensor := x(), ROOT, **options))
    return [tensor] * (RANK == ROOT)


def all_gather(x, **options):
    finish(dist.all_gather(outputs := [x() for _ in RANKS], x(seed=1), **options))
    return outputs


def all_gather_into_tensor(x, **options):
    finish(dist.all_gather_into_tensor(output := x(2 * SIZE), x(2, seed=1), **options))
    return output


def gather(x, **options):
    outputs = [x() for _ in RANKS if RANK == ROOT]
    finish(dist.gather(x(seed=1), outputs or None, ROOT, **options))
    return outputs


def scatter(x, **options):
    finish(dist.scatter(output := x(), [x(seed=1 + r) for r in RANKS] if RANK == ROOT else None, ROOT, **options))
    return output


def reduce_scatter(x, **options):
    finish(dist.reduce_scatter(output := x(), [x(seed=1 + r) for r in RANKS], **options))
    return output


def reduce_scatter_tensor(x, **options):
    finish(dist.reduce_scatter_tensor(output := x(2), x(2 * SIZE, seed=1), **options))
    return output


def all_to_all(x, **options):
    finish(dist.all_to_all(outputs := [x() for _ in RANKS], [x(seed=1 + r) for r in RANKS], **options))
    return outputs


def all_to_all_single(x, **options):
    finish(dist.all_to_all_single(output := x(2 * SIZE), x(2 * SIZE, seed=1), **options))
    return output


def all_to_all_single_uneven(x, **options):
    sent, taken = [RANK + 2 * r for r in RANKS], [r + 2 * RANK for r in RANKS]
    finish(dist.all_to_all_single(output := x(sum(taken)), x(sum(sent), seed=1), taken, sent, **options))
    return output


def all_reduce_coalesced(x, **options):
    finish(dist.all_reduce_coalesced(tensors := [x(), x(3, seed=1)], **options))
    return tensors


def all_gather_coalesced(x, **options):
    finish(dist.all_gather_coalesced(outputs := [[x(), x(3)] for _ in RANKS], [x(seed=1), x(3, seed=2)], **options))
    return outputs


def coalescing_manager(x, group, async_op):
    outputs = [x(), x(3), x(SIZE), x(2 * SIZE), x(1), x(2)]
    for call, arguments in [
        (dist.all_reduce, [outputs[:1], outputs[1:2]]),
        (dist.all_gather_into_tensor, [(outputs[2], x(1, seed=1)), (outputs[3], x(2, seed=2))]),
        (dist.reduce_scatter_tensor, [(outputs[4], x(SIZE, seed=3)), (outputs[5], x(2 * SIZE, seed=4))]),
    ]:
        with dist._coalescing_manager(group, async_ops=async_op) as manager:
            for tensors in arguments:
                call(*tensors, group=group)
        manager.wait()
    return outputs


def batch_isend_irecv(x, group, async_op):
    operations = [dist.P2POp(dist.isend, x(seed=1), RIGHT, group), dist.P2POp(dist.irecv, got := x(), LEFT, group)]
    finish(*dist.batch_isend_irecv(operations))
    return got


REDUCTIONS = [all_reduce, reduce_to_root, reduce_scatter, reduce_scatter_tensor, all_reduce_coalesced]
MOVES = [broadcast, all_gather, all_gather_into_tensor, gather, scatter, all_to_all, all_to_all_single]
MOVES += [all_to_all_single_uneven, all_gather_coalesced, batch_isend_irecv]
CALLS = [*REDUCTIONS, *MOVES, coalescing_manager]


def maker(shape=(3, 2), dtype=torch.float32, change=lambda tensor: tensor):
    return lambda *axes, seed=0: change(draw(*axes, *shape, dtype=dtype, seed=seed))


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("async_op", [False, True])
def test_calls_agree_with_gloo(gloo, call, async_op):
    makers = [maker(dtype=dtype) for dtype in (*FLOATS, *INTEGERS)] + [maker(()), maker((0,)), maker((50_001,))]
    for x in makers:
        same(call(x, group=None, async_op=async_op), call(x, group=gloo, async_op=False))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("change", [strided, torch.nn.Parameter])
def test_strided_tensors_and_parameters_act_as_plain_ones(call, async_op, change):
    same(call(maker(change=change), group=None, async_op=async_op), call(maker(), group=None, async_op=False))


@pytest.mark.parametrize("call", MOVES)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.complex64, torch.float8_e4m3fn])
def test_other_dtypes_move_as_floats_do(call, dtype):
    floats = call(maker(), group=None, async_op=False)
    expected = torch.utils._pytree.tree_map(lambda tensor: tensor.to(dtype), floats)
    same(call(maker(dtype=dtype), group=None, async_op=False), expected)


@pytest.mark.parametrize("call", REDUCTIONS)
@pytest.mark.parametrize("name", ["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "AVG"])
def test_ops_agree_with_gloo(gloo, call, name):
    x, op = maker(dtype=torch.float64 if name == "AVG" else torch.int32), getattr(ReduceOp, name)
    expected = call(x, group=gloo, op=ReduceOp.SUM if name == "AVG" else op)
    same(call(x, op=op), torch.utils._pytree.tree_map(lambda t: t / SIZE if name == "AVG" else t, expected))


@pytest.mark.parametrize("call", REDUCTIONS)
@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize(("dtype", "shift"), [(torch.uint8, 0), (torch.int32, -3), (torch.int64, -(2**60))])
def test_the_average_of_integers_is_rounded_toward_zero(call, async_op, dtype, shift):
    x = maker((9,), dtype, lambda tensor: tensor + shift)
    totals = call(x, group=None)
    expected = torch.utils._pytree.tree_map(lambda total: total.div(SIZE, rounding_mode="trunc"), totals)
    same(call(x, op=ReduceOp.AVG, async_op=async_op), expected)


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("sparse_dim", [1, 2])
def test_sparse_tensors_are_summed(async_op, dtype, sparse_dim):
    def entries(rank):
        """None on rank 0, and on the others some that repeat."""
        indices = draw(sparse_dim, 5 * rank, dtype=torch.int64, rank=rank)
        values = draw(5 * rank, *(6, 2)[sparse_dim - 1 :], dtype=dtype, rank=rank)
        return torch.sparse_coo_tensor(indices, values, (5, 6, 2), check_invariants=True)

    finish(dist.all_reduce(tensor := entries(RANK), async_op=async_op))
    assert tensor.is_coalesced()
    same(tensor.to_dense(), sum(entries(rank).to_dense() for rank in RANKS))


def test_a_sum_is_the_left_fold():
    inputs = [torch.randn(1000, generator=torch.Generator().manual_seed(rank)) for rank in RANKS]
    dist.all_reduce(tensor := inputs[RANK].clone())
    same(tensor, reduce(torch.add, inputs))


def test_stacked_forms():
    dist.all_gather_into_tensor(stack := torch.empty(SIZE, 3, 2), draw(3, 2))
    same(stack, torch.stack([draw(3, 2, rank=rank) for rank in RANKS]))
    dist.reduce_scatter_tensor(mine := torch.empty(3, 2), stack)
    same(mine, draw(3, 2) * SIZE)


@pytest.mark.skipif(torch.__version__ < (2, 14), reason="new in 2.14")
def test_gather_single():
    dist.gather_single(draw(3, 2), stack := torch.zeros(SIZE, 3, 2), ROOT)
    same(stack, torch.stack([draw(3, 2, rank=rank) * (RANK == ROOT) for rank in RANKS]))


def test_lists_of_unequal_tensors():
    dist.all_gather(outputs := [torch.empty(rank + 1) for rank in RANKS], draw(RANK + 1))
    same(outputs, [draw(rank + 1, rank=rank) for rank in RANKS])
    dist.reduce_scatter(mine := torch.empty(RANK + 1), outputs)
    same(mine, draw(RANK + 1) * SIZE)


def test_one_rank_may_spell_out_equal_splits():
    splits = [1] * SIZE if RANK == 0 else None
    dist.all_to_all_single(output := torch.empty(SIZE), torch.full((SIZE,), float(RANK)), splits, splits)
    assert output.tolist() == list(RANKS)


def test_messages_match_by_source_and_tag():
    works = [dist.isend(draw(4, seed=tag), RIGHT, tag=tag) for tag in (1, 2)]
    for tag in (2, 1):
        got = torch.empty(4)
        assert dist.recv(got, LEFT, tag=tag) == LEFT
        same(got, draw(4, rank=LEFT, seed=tag))
    finish(*works)


def test_recv_from_anyone_gives_the_global_rank():
    members = list(reversed(RANKS))
    group = dist.new_group(members, sort_ranks=False)
    assert dist.get_rank(group) == members.index(RANK)
    if RANK:
        dist.send(torch.tensor([RANK]), 0, group)
    else:
        seen = [(dist.recv(got := torch.tensor([0]), group=group), got.item()) for _ in RANKS[1:]]
        assert sorted(seen) == [(rank, rank) for rank in RANKS[1:]]


def test_objects():
    objects = [{"rank": rank, "text": "x" * rank} for rank in RANKS]
    dist.all_gather_object(got := [None] * SIZE, objects[RANK])
    assert got == objects
    dist.gather_object(objects[RANK], got := [None] * SIZE if RANK == ROOT else None, ROOT)
    assert got == (objects if RANK == ROOT else None)
    dist.broadcast_object_list(got := [objects[RANK], RANK], ROOT)
    assert got == [objects[ROOT], ROOT]
    dist.scatter_object_list(got := [None], objects if RANK == ROOT else None, ROOT)
    assert got == [objects[RANK]]
    dist.send_object_list([objects[RANK]], RIGHT)
    assert dist.recv_object_list(got := [None], LEFT) == LEFT
    assert got == [objects[LEFT]]


def test_the_groups_own_methods():
    group = dist.group.WORLD
    finish(group.allreduce(total := torch.ones(2)), group.allreduce([most := torch.tensor(RANK)], ReduceOp.MAX))
    finish(group.broadcast(roots := torch.tensor(RANK), ROOT), group.barrier())
    assert (total.tolist(), most, roots) == ([SIZE, SIZE], ROOT, ROOT)
    finish(group._allgather_base(ranks := torch.empty(SIZE), torch.tensor([float(RANK)])))
    finish(group.allgather(listed := [torch.empty(1) for _ in RANKS], ranks[RANK : RANK + 1]))
    assert ranks.tolist() == torch.cat(listed).tolist() == list(RANKS)
    blocking = dist.AllreduceOptions()
    blocking.asyncOp = False
    assert group.allreduce([torch.tensor(1)], blocking).get_future().value() == [SIZE]
    assert group.name() == dist.get_backend() == "collectives"


def test_groups_of_some_ranks():
    ends = dist.new_group([0, ROOT])
    alone = dist.new_group([RANK], use_local_synchronization=True)
    for group, members in [(alone, [RANK])] + [(ends, [0, ROOT])] * (RANK in (0, ROOT)):
        dist.all_reduce(tensor := draw(3), group=group)
        same(tensor, sum(draw(3, rank=rank) for rank in members))
        dist.destroy_process_group(group)
    dist.barrier()


def test_a_tensor_can_still_be_resized():
    dist.all_reduce(tensor := torch.ones(2))
    assert tensor.resize_(1000)[:2].tolist() == [SIZE, SIZE]


def test_the_library_works_beside_the_backend():
    work = dist.all_reduce(tensor := torch.ones(2), async_op=True)
    assert collectives.init().all_reduce(RANK, "max") == ROOT
    finish(work)
    assert tensor.tolist() == [SIZE, SIZE]


@pytest.mark.parametrize(
    ("kind", "words", "mistake"),
    [
        (TypeError, "sparse", lambda: dist.broadcast(torch.eye(2).to_sparse(), 0)),
        (TypeError, "sparse_csr", lambda: dist.all_reduce(torch.eye(2).to_sparse_csr())),
        (ValueError, "sparse.*SUM", lambda: dist.all_reduce(torch.eye(2).to_sparse(), ReduceOp.MAX)),
        (ValueError, "negated", lambda: dist.all_reduce(torch.ones(2)._neg_view())),
        (TypeError, "device meta", lambda: dist.broadcast(torch.ones(2, device="meta"), 0)),
        (TypeError, "device meta", lambda: dist.all_reduce_coalesced([torch.ones(2), torch.ones(2, device="meta")])),
        (ValueError, "PREMUL_SUM", lambda: dist.all_reduce(torch.ones(2), dist._make_nccl_premul_sum(2.0))),
        (TypeError, "bool", lambda: dist.all_reduce(torch.tensor([True]), ReduceOp.AVG)),
        (TypeError, "band", lambda: dist.all_reduce(torch.ones(2), ReduceOp.BAND)),
        (ValueError, "expanded", lambda: dist.all_reduce(torch.ones(1).expand(3))),
        (ValueError, "tensor_list has 1", lambda: dist.all_gather([torch.ones(2)], torch.ones(2))),
        (ValueError, "times the elements", lambda: dist.all_gather_into_tensor(torch.ones(2), torch.ones(2))),
        (ValueError, "equal blocks", lambda: dist.all_to_all_single(torch.ones(7), torch.ones(7))),
        (ValueError, "input_split_sizes", lambda: dist.all_to_all_single(torch.ones(6), torch.ones(6), None, [6])),
        (ValueError, "pg_options", lambda: dist.new_group(pg_options=dist.ProcessGroupGloo._Options())),
    ],
)
def test_refusals_name_the_cause_and_leave_the_group_usable(kind, words, mistake):
    with pytest.raises(kind, match=words):
        mistake()
    dist.barrier()
