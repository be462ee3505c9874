"""What counts as an array, what `out` must be, and the calls on arrays of any shapes."""

import itertools
import time

import numpy as np
import pytest

import collectives
from tests.support import data, model
from tests.support.helpers import is_large, large, neighbours
from tests.support.model import assert_same


def test_lists_and_scalars(group):
    for _ in range(2):
        assert_same(group.all_reduce(group.rank), np.array(3))
        assert_same(group.all_reduce([[0.5, group.rank]], "max"), np.array([[0.5, 2]]))
        assert_same(group.all_gather(np.float32(group.rank)), np.arange(3, dtype=np.float32))
        assert_same(group.all_gather(group.rank == 1), np.array([False, True, False]))
        assert_same(group.broadcast("text" if group.rank == 0 else None), np.array("text"))
        assert_same(group.scatter((1j, 2j, 3j)), np.array([1j + group.rank * 1j]))


def test_defaults_are_a_sum_and_root_0(group):
    first = group.rank == 0
    assert_same(group.reduce([2]), np.array([6]) if first else None)
    assert_same(group.gather([2]), np.array([2, 2, 2]) if first else None)
    assert_same(group.reduce_scatter([2, 2, 2]), np.array([6]))
    assert_same(group.scan([2]), np.array([2 + 2 * group.rank]))


def test_subclasses_and_broadcast_views_give_plain_arrays(group):
    for _ in range(2):
        assert_same(group.all_reduce(np.ones((2, 2)).view(np.recarray)), np.full((2, 2), 3.0))
        assert_same(group.all_reduce(np.broadcast_to(np.arange(3), (2, 3))), np.array([[0, 3, 6]] * 2))


def test_types_that_only_differ_in_name_meet(group):
    x = np.ones(2, [np.int64, np.longlong, np.dtype(np.int64, metadata={"unit": "m"})][group.rank])
    for _ in range(2):
        assert_same(group.all_reduce(x), np.array([3, 3]))


def test_records_meet_whatever_their_byte_order(group):
    records = np.array([(1, [2, 3])], [("a", "i4"), ("b", "f8", 2)])
    other = [("a", ">i4"), ("b", "<f8", 2)], [("a", "<i4"), ("b", ">f8", 2)], records.dtype
    assert_same(group.all_gather(records.astype(other[group.rank])), np.repeat(records, 3))


def test_a_call_is_not_confused_with_an_earlier_one_of_the_same_bytes(group):
    forms = [("i4", (6,)), ("f4", (6,)), ("i4", (3, 2)), ("i4", (6, 1)), ("M8[s]", (3,)), ("M8[D]", (3,)), ("S8", (3,))]
    left, right = neighbours(group)
    for dtype, shape in forms * 2:
        x = data.values(np.dtype(dtype), shape, 0)
        assert_same(group.all_gather(x), np.concatenate([x] * 3))
        assert_same(group.broadcast(x if group.rank == 0 else None), x)
        assert_same(group.sendrecv(x, right, left), x)


def test_an_array_that_is_reshaped_between_calls(group):
    x = np.ones(6, np.int32)
    for shape in [(6,), (6,), (2, 3), (2, 3)]:
        x.shape = shape
        assert_same(group.all_reduce(x), 3 * x)


def test_results_stay_apart(group):
    results = [group.all_reduce(np.full(4, step)) for step in range(50)]
    results += [group.broadcast(np.full(4, 3 * step)) for step in range(50, 100)]
    assert_same(np.array(results), np.repeat(3 * np.arange(100), 4).reshape(100, 4))


@pytest.mark.parametrize("op", ["min", "max"])
def test_nan_on_each_rank_in_turn(group, op):
    for dtype, count in itertools.product(model.FLOATS, (3, 131)):
        holder = np.arange(count) % 4  # no rank holds a NaN at every fourth place
        got = group.all_reduce(np.where(holder == group.rank, np.nan, group.rank + 1).astype(dtype), op)
        assert_same(got, np.where(holder < 3, np.nan, 1 if op == "min" else 3).astype(dtype), op)


def test_known_values(group):
    def reduced(values, dtype, op):
        (value,) = set(group.all_reduce(np.full(67, values[group.rank], dtype), op).tolist())
        return value

    assert reduced([1e8, -1e8, 1], "f4", "sum") == 1
    assert reduced([1, 1e8, -1e8], "f4", "sum") == 0
    assert reduced([2048, 1, 1], "f2", "sum") == 2050
    assert reduced([60000] * 3, "f2", "mean") == 60000
    assert reduced([100] * 3, "i1", "sum") == 44
    assert reduced([2**63, 1, 2], "u8", "max") == 2**63
    assert reduced([2, 4, 8], "i4", "land") == 1
    assert reduced([0, np.nan, 0], "f8", "lor") == 1
    assert reduced([False, True, True], bool, "sum") is True
    assert np.signbit(reduced([-0.0] * 3, "f4", "sum"))


def test_folds_raise_no_floating_point_errors(group):
    with np.errstate(all="raise"):
        assert group.all_reduce(np.float16(60000)) == np.inf


def test_a_function_gets_whole_unwidened_arrays_and_may_write_to_them(group):
    def add_in_place(a, b):
        assert (a.dtype, a.shape) == (b.dtype, b.shape) == (np.float16, (3, 100_000))
        a += b
        return a

    x = np.ones((3, 100_000), np.float16)
    assert_same(group.reduce_scatter(x, add_in_place), np.full((1, 100_000), 3, np.float16))
    assert (x == 1).all()


def test_a_function_that_fails_leaves_the_group_usable(group):
    with pytest.raises(ZeroDivisionError):
        group.all_reduce([1], lambda a, b: 1 // 0)
    for changes_form in (np.true_divide, np.append):
        with pytest.raises((TypeError, ValueError), match="op"):
            group.all_reduce([1], changes_form)
    assert group.all_reduce(1, np.add) == 3


def test_an_out_that_does_not_fit_what_the_root_sends(group):
    for out in (np.zeros(5), np.zeros((2, 2)), np.zeros(4, np.int64)):
        with group.subgroup(range(3)) as doomed, pytest.raises(collectives.JobError) as raised:
            doomed.broadcast(np.ones(4) if group.rank == 0 else None, out=out if group.rank == 2 else None)
            doomed.barrier()
        assert group.rank != 2 or raised.type is collectives.MismatchError
        assert not out.any()


def test_barrier_waits_for_the_last(group, tmp_path):
    for late in range(3):
        if group.rank == late:
            time.sleep(0.03)
            (tmp_path / str(late)).touch()
        assert group.barrier() is None
        assert (tmp_path / str(late)).exists()


def test_blocks_of_any_shapes_and_dtypes(group):
    dtypes, shapes = [*model.NUMBERS, *data.ONLY_MOVED], [(), (0,), (3, 2), (2, 0, 5), (70_001,)]
    layouts, rank = itertools.cycle(data.LAYOUTS.values()), group.rank

    def check(got, wanted):
        assert type(got) is list
        for block, wanted_block in zip(got, wanted, strict=True):
            assert_same(block, wanted_block)
            data.assert_fresh(block, *mine)

    for root in range(3):
        numbers = np.arange(9 * root, 9 * root + 9).reshape(3, 3).tolist()
        blocks = [[data.values(dtypes[n % len(dtypes)], shapes[n % 5], n) for n in row] for row in numbers]
        mine = [next(layouts)(block) for block in blocks[rank]]
        check(group.all_to_all_v(mine), [row[rank] for row in blocks])
        check(group.all_gather_v(mine[1]), [row[1] for row in blocks])
        check([group.scatter_v(mine if rank == root else None, root)], [blocks[root][rank]])
        if rank == root:
            check(group.gather_v(mine[2], root), [row[2] for row in blocks])
        else:
            assert group.gather_v(mine[2], root) is None


def test_large_blocks(group):
    got = group.all_to_all_v([large(3 * group.rank + peer) for peer in range(3)])
    assert all(is_large(block, 3 * peer + group.rank) for peer, block in enumerate(got))


def test_an_input_may_lie_under_any_one_block_of_out(group):
    """Without a copy, a rank would receive into memory that it has yet to send."""
    for source, dest in itertools.product(range(3), repeat=2):
        xs, out = [large(3 * group.rank + peer, 2**20) for peer in range(3)], [large(0, 2**20) for _ in range(3)]
        memory, length = np.tile(xs[dest], 2), len(xs[dest])
        xs[dest], out[source] = memory[:length], memory[length // 2 :][:length]
        group.all_to_all_v(xs, out=out)
        assert all(is_large(block, 3 * peer + group.rank, 2**20) for peer, block in enumerate(out)), (source, dest)


def test_a_view_of_some_fields_as_out_leaves_the_others_alone(group):
    records = np.full(4, group.rank, "i4,i4,i4")
    view = records[["f0", "f2"]]
    group.broadcast(view, out=view)
    assert records.tolist() == [(0, group.rank, 0)] * 4


def test_renaming_the_fields_of_one_result_changes_no_other(group):
    place = np.array([(1.0, 2.0)], [("lat", "f8"), ("lon", "f8")])
    for call in group.all_gather_v, group.all_gather, group.broadcast, lambda x: group.broadcast_many([x]):
        call(place)[0].dtype.names = ("lon", "lat")
        assert call(place)[0]["lat"] == 1
