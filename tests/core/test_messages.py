"""Point-to-point calls: what arrives, in which order, and that sends never deadlock."""

import itertools

import numpy as np
import pytest

from collectives import ANY, wait_all
from tests.support import data, model
from tests.support.helpers import frame_bytes, is_large, large, neighbours, until
from tests.support.model import assert_same


def test_shape_and_dtype_travel_with_the_data(group):
    left, right = neighbours(group)
    shapes, layouts = itertools.cycle([(), (0,), (3, 4), (2, 0), (1,) * 40]), itertools.cycle(data.LAYOUTS.values())
    for dtype in (*model.NUMBERS, *data.ONLY_MOVED):
        shape, layout = next(shapes), next(layouts)
        for seed in (0, 10):
            assert group.send(layout(data.values(dtype, shape, seed + group.rank)), right) is None
            got = group.recv(left)
            assert_same(got, data.values(dtype, shape, seed + left))
            data.assert_fresh(got)


def test_sizes_around_every_edge_whether_awaited_or_early(group):
    left, right = neighbours(group)
    frame, byte = frame_bytes(group), np.dtype(np.uint8)
    for edge, step in itertools.product([*(2**power for power in range(4, 17, 2)), frame, 4 * frame], (-1, 0, 1)):
        mine, theirs = (data.values(byte, (edge + step,), rank) for rank in (group.rank, left))
        awaited = group.irecv(left, 1, out=np.empty_like(mine) if step else None)
        group.send(mine, right, 2)
        group.send(mine, right, 1)
        assert_same(awaited.wait(), theirs)
        assert_same(group.recv(left, 2, out=None if step else np.empty_like(mine)), theirs)


def test_out_of_any_layout(group):
    left, right = neighbours(group)
    for layout in [*data.WRITABLE_LAYOUTS.values()] * 2:
        out = layout(np.zeros((3, 4)))
        group.send(np.arange(12.0).reshape(3, 4), right)
        assert group.recv(left, out=out) is out
        assert_same(out, np.arange(12.0).reshape(3, 4))


def test_a_receive_takes_the_earliest_matching_message(group):
    left, right = neighbours(group)
    for number, tag in enumerate([5, 0, 5, 2**31 - 1, 0, 5]):
        group.send(np.full(300_000 if number == 0 else 1, number), right, tag)
    assert [group.recv(left, tag)[0] for tag in (2**31 - 1, 0, 5, ANY, 5, ANY)] == [3, 1, 0, 2, 5, 4]


def test_posted_receives_match_in_posting_order(group):
    left, right = neighbours(group)
    requests = [group.irecv(*pattern) for pattern in [(left, 7), (ANY, ANY), (left, 1), (ANY, 1), (left, ANY)]]
    group.barrier()
    for number, tag in enumerate([1, 1, 1, 7, 1]):
        group.send(number, right, tag)
    assert group.irecv(ANY, 9).cancel()
    assert wait_all(requests[::-1])[::-1] == [3, 0, 1, 2, 4]


def test_a_blocking_receive_queues_behind_a_posted_one(group):
    left, right = neighbours(group)
    for _ in range(3):
        posted = group.irecv(left)
        requests = [group.isend(np.array(number), right) for number in (1, 2)]
        assert (group.recv(left), posted.wait(), wait_all(requests)) == (2, 1, [None, None])


def test_any_source_keeps_each_senders_order(group):
    for number in range(50):
        group.send([group.rank, number], 0, tag=number)
    if group.rank == 0:
        counts = [0, 0, 0]
        for _ in range(150):
            x, status = group.recv(status=True)
            assert x.tolist() == [status.source, status.tag] == [status.source, counts[status.source]]
            assert (status.shape, status.dtype) == ((2,), np.int64)
            counts[status.source] += 1


def test_a_send_to_oneself_is_a_copy(group):
    x = large(1)
    group.send(x, group.rank)
    x[:] = 0
    assert is_large(group.recv(group.rank), 1)
    assert group.sendrecv(4, group.rank, group.rank) == 4


def test_sends_never_deadlock_and_leave_x_free(group):
    left, right = neighbours(group)
    x = large(group.rank)
    for peer in (right, left):
        group.send(x, peer)
        x += 10
    assert is_large(group.recv(right), right + 10)
    assert is_large(group.recv(left), left)


def test_many_small_sends_never_deadlock(group):
    left, right = neighbours(group)
    for number in range(700):
        group.send(np.full(200, number), right)
    assert all(group.recv(left)[-1] == number for number in range(700))


def test_a_send_gets_past_a_collective_on_another_group(group):
    with group.subgroup(range(3)) as other:
        if group.rank == 0:
            group.send(large(0), 1)
        other.barrier()
        assert group.rank != 1 or is_large(group.recv(0), 0)


def test_sendrecv_in_place(group):
    left, right = neighbours(group)
    for count, how in itertools.product((5, 5, 300_000), data.OVERLAPS):
        x, out = data.overlapping(np.arange(count) + group.rank, (count,), how, 0)
        assert group.sendrecv(x, right, left, out=out) is out
        assert_same(out, np.arange(count) + left)


def test_sendrecv_at_the_edges_of_a_grid(group):
    source, dest = [(None, 1), (0, 2), (1, None)][group.rank]
    for _ in range(2):
        out = np.array([-1])
        assert group.sendrecv(np.array([group.rank]), dest, source, 3, out=out) is (None if source is None else out)
        assert out == group.rank - 1
        assert group.sendrecv(out, None, None) is None


def test_probe_consumes_nothing(group):
    left, right = neighbours(group)
    assert group.probe(block=False) is None
    group.barrier()
    group.send(np.ones((2, 3), ">f2"), right, 4)
    group.send_object({}, right, 5)
    until(lambda: group.probe(tag=5, block=False))
    for status in (group.probe(), group.probe(left, 4), group.probe(block=False)):
        assert (status.source, status.tag, status.shape, status.dtype) == (left, 4, (2, 3), np.float16)
    assert group.probe(right, block=False) is None
    assert group.recv(status=True)[1] == status
    status = group.probe()
    assert (status.tag, status.shape, status.dtype) == (5, None, None)
    assert group.recv_object() == {}


def test_probe_looks_behind_a_large_message(group):
    left, right = neighbours(group)
    requests = [group.isend(large(tag), right, tag) for tag in (1, 2)]
    status = group.probe(left, 2)
    assert is_large(group.recv(left, 2, out=np.empty(status.shape, status.dtype)), 2)
    assert is_large(group.recv(), 1)
    wait_all(requests)


@pytest.mark.parametrize("count", [4, 400_000])
def test_a_message_stays_when_the_receive_does_not_fit(group, count):
    left, right = neighbours(group)
    posted_early = group.irecv(left, out=np.zeros(1))
    group.barrier()
    group.send(np.ones(count), right)
    group.send_object("next", right)
    with pytest.raises(ValueError, match="out"):
        posted_early.wait()
    for out in (np.zeros(count + 1), np.zeros((count, 1)), np.zeros(count, np.int64)):
        with pytest.raises(ValueError, match="out"):
            group.recv(left, out=out)
        assert not out.any()
    with pytest.raises(ValueError, match="recv"):
        group.recv_object(left)
    assert_same(group.recv(left), np.ones(count))
    with pytest.raises(ValueError, match="recv_object"):
        group.recv(left)
    assert group.recv_object(left) == "next"


def test_cancel_withdraws_only_an_unmatched_receive(group):
    left, right = neighbours(group)
    out = np.zeros(1)
    withdrawn = group.irecv(left, out=out)
    assert withdrawn.cancel() is True
    assert withdrawn.done()
    barrier = group.barrier(async_op=True)
    assert barrier.cancel() is False
    barrier.wait()
    sending = group.isend([1.0], right)
    assert sending.cancel() is False
    group.probe(left)
    matched = group.irecv(left)
    assert matched.cancel() is False
    assert (matched.wait(), out) == (1, 0)


def test_a_cancel_that_races_with_a_message_loses_nothing(group):
    left, right = neighbours(group)
    for number in range(30):
        sending, receiving = group.isend(np.full(4 ** (number % 10), number), right), group.irecv(left)
        assert (group.recv(left) if receiving.cancel() else receiving.wait())[-1] == number
        sending.wait()
