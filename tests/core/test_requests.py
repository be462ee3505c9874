"""Calls that go on in the background, and ranks that run ahead of others."""

import gc
import sys
import threading
import time
import weakref

import numpy as np
import psutil
import pytest

from collectives import JobError, PeerLostError, wait_all, wait_any
from collectives._core.entry.requests import state_of
from tests.support.helpers import is_large, large, neighbours, until


def test_collectives_match_in_call_order_and_are_awaited_in_any(group):
    requests = [group.all_reduce(np.full(10 ** (step % 6), step), async_op=True) for step in range(12)]
    requests.append(group.barrier(async_op=True))
    assert group.broadcast(np.array(group.rank), root=2) == 2
    for step in np.random.default_rng(group.rank).permutation(12):
        assert (requests[step].wait() == 3 * step).all()
        assert requests[step].done()
        assert requests[step].wait() is requests[step].wait()
    assert requests[-1].wait() is None


def test_requests_progress_while_the_caller_computes(group, tmp_path):
    if group.rank == 1:
        out = np.empty_like(large(0))
        requests = [group.isend(large(1), 0), group.irecv(2, out=out), group.all_reduce(large(0), "max", async_op=True)]
        until(lambda: len(list(tmp_path.iterdir())) == 2)
        wait_all(requests)
        assert is_large(out, 2)
    else:
        assert is_large(group.recv(1), 1) if group.rank == 0 else group.send(large(2), 1) is None
        assert is_large(group.all_reduce(large(0), "max"), 0)
        (tmp_path / str(group.rank)).touch()


def test_starting_never_waits_for_a_peer(group, tmp_path):
    if group.rank:
        until((tmp_path / "started").exists)
    requests = [group.isend(large(0), 1), group.all_reduce(large(0), "min", async_op=True)]
    if group.rank == 0:
        assert requests[1].done() is False
        (tmp_path / "started").touch()
    until(requests[1].done)
    assert group.rank != 1 or all(is_large(group.recv(), 0) for _ in range(3))


def test_requests_own_their_buffers_until_done(group):
    left, right = neighbours(group)
    x, out = large(group.rank), np.empty_like(large(0))
    held = [weakref.ref(x), weakref.ref(out)]
    group.isend(x, right)
    group.all_reduce(x, out=out, async_op=True)
    del x, out
    gc.collect(0)
    large(99)  # this would take over the freed memory
    assert is_large(group.recv(left), left)
    group.barrier()
    group.close()
    assert all(array() is None for array in held)


def test_a_dropped_request_still_fills_its_out(group):
    left, right = neighbours(group)
    out = np.zeros(3)
    group.irecv(left, 1, out=out)
    for tag in (1, 2):
        group.send(np.ones(3), right, tag)
    group.recv(left, 2)
    assert out.all()


def test_dropped_requests_have_filled_an_out_of_any_layout_by_close(group):
    left, right = neighbours(group)
    received, summed, folded, joined, many = outs = np.zeros((3, 5, 20)).transpose(1, 2, 0)
    for step in range(20):
        group.send(np.ones(3), right)
        group.probe(left)  # so that the receive is done as it starts
        group.irecv(left, out=received[step])
        group.all_reduce(np.ones(3), "max", out=summed[step], async_op=True)
        group.all_reduce(np.ones(3), np.maximum, out=folded[step], async_op=True)
        group.all_gather([1.0], uneven=True, out=joined[step], async_op=True)
        group.broadcast_many([np.ones(3)], out=[many[step]], async_op=True)
    group.close()
    assert outs.all()


def test_close_raises_what_kept_a_dropped_request_from_filling_its_out(group):
    with pytest.raises(ZeroDivisionError), group.subgroup(range(3)) as other:
        other.all_reduce(np.ones(3), lambda a, b: 1 / 0, out=np.zeros(3), async_op=True)


def test_polling_a_receive_leaves_room_for_a_send_to_oneself_after_all_peers_have_gone(group):
    with group.subgroup(range(3)) as deserted:
        if group.rank == 0:
            request = deserted.irecv()
            until(lambda: state_of(request).needs() == [0])
            assert not request.done()
            with pytest.raises(TimeoutError):
                request.wait(0.03)
            deserted.send(5, 0)
            assert request.wait() == 5
            with pytest.raises(PeerLostError):
                deserted.recv()


def test_blocking_calls_keep_no_reference(group):
    left, right = neighbours(group)
    x, out = np.ones(3, np.dtype(float, metadata={})), np.ones(3)
    before = [sys.getrefcount(value) for value in (x, out, x.dtype)]
    results = []
    gc.disable()  # a cycle would keep large arrays for long
    try:
        time.sleep(0.5 * (group.rank == 0))  # so that the others report a stall
        for _ in range(20):
            results.append(weakref.ref(group.all_reduce(out)))
            group.all_reduce(x, out=out)
            group.broadcast(x, out=out)
            group.sendrecv(x, right, left, out=out)
        # The control thread may be in the middle of such a report.
        until(lambda: [sys.getrefcount(value) for value in (x, out)] == before[:2])
        until(lambda: all(result() is None for result in results))
    finally:
        gc.enable()
    assert sys.getrefcount(x.dtype) < before[2] + 10


def test_an_expired_wait_leaves_everything_usable(group):
    left, right = neighbours(group)
    receiving = group.irecv(left)
    requests = [receiving, group.all_reduce(1, async_op=True)] if group.rank == 0 else [receiving]
    with pytest.raises(TimeoutError):
        receiving.wait(0)
    for wait in (requests[-1].wait, lambda t: wait_all(requests, t), lambda t: wait_any(requests, timeout=t)):
        start = time.monotonic()
        with pytest.raises(TimeoutError) as raised:
            wait(0.03)
        assert time.monotonic() - start >= 0.03
        assert not isinstance(raised.value, JobError)
    with group.subgroup(range(3)) as other:
        other.barrier()
    group.send(7, right)
    assert receiving.wait(timeout=60) == 7
    assert (group.all_reduce(1) if group.rank else requests[1].wait()) == 3


def test_wait_any_and_wait_all_span_groups(group):
    left, right = neighbours(group)
    with group.subgroup(range(3)) as other:
        requests = [group.irecv(left), other.irecv(left)]
        other.send(2, right)
        assert wait_any(requests) == wait_any(requests, timeout=0) == 1
        group.barrier()
        group.send(1, right)
        assert wait_all(iter(requests)) == [1, 2]
    assert wait_all([]) == []


def test_a_function_runs_in_the_thread_that_waits(group):
    threads = set()
    request = group.all_reduce(1, lambda a, b: threads.add(threading.current_thread()) or a + b, async_op=True)
    assert request.wait() == request.wait() == 3
    assert threads == {threading.current_thread()}


def test_a_rank_that_runs_ahead_in_collectives_is_held_back(group):
    """Rank 1 is in the library all the while, but waits for rank 2, not for the root."""
    x, process = np.zeros(2**20, np.uint8), psutil.Process()
    before = process.memory_info().rss
    if group.rank == 2:
        time.sleep(0.5)
        group.send(0, 1)
        return
    with group.subgroup([0, 1]) as pair:
        if group.rank == 1:
            group.recv(2)
            assert process.memory_info().rss - before < 40 * 2**20
        for _ in range(80):
            pair.broadcast(x, out=x)


def test_it_is_let_go_when_the_receiver_waits_for_a_message_behind_them(group):
    if group.rank:
        assert group.recv(0) == 1
    for seed in range(4):
        assert is_large(group.broadcast(None if group.rank else large(seed)), seed)
    if group.rank == 0:
        group.send(1, 1)
        group.send(1, 2)


def test_groups_may_be_served_in_any_order(group):
    with group.subgroup(range(3)) as other:
        both = [(group, 1), (other, 2)][:: 1 if group.rank else -1]
        requests = [(each.all_reduce(large(seed), "max", async_op=True), seed) for each, seed in both]
        assert all(is_large(request.wait(), seed) for request, seed in requests)
