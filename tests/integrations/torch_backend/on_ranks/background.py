"""Asynchronous calls, time limits, and errors that a program catches."""

import inspect
import os
import threading
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import collectives

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@pytest.fixture
def group():
    """One for each test, which may break it."""
    made = dist.new_group()
    yield made
    dist.barrier()
    dist.destroy_process_group(made)


@contextmanager
def ahead_of_the_others():
    """The other ranks start this block only when rank 0 has finished it."""
    if RANK:
        dist.barrier()
    yield
    if not RANK:
        dist.barrier()


def next_line():
    return f"background.py:{inspect.currentframe().f_back.f_lineno + 1}"


def test_callbacks_fire_with_nobody_waiting(group):
    outputs, fired = [torch.zeros(2) for _ in range(SIZE)], [threading.Event(), threading.Event()]
    with ahead_of_the_others():
        works = [
            dist.all_reduce(total := torch.ones(300_000), group=group, async_op=True),
            dist.all_gather(outputs, torch.full((2,), RANK + 1.0), group=group, async_op=True),
        ]
        for work, event in zip(works, fired, strict=True):
            work.get_future().add_done_callback(lambda _, event=event: event.set())
        assert RANK or not any([fired[0].wait(0.1), works[0].is_completed(), works[0].get_future().done()])
    assert all(event.wait(20) for event in fired)
    assert all(work.is_completed() and work.is_success() for work in works)
    assert works[0].get_future().value()[0].data_ptr() == total.data_ptr()
    assert total.eq(SIZE).all()
    assert [output[0] for output in outputs] == list(range(1, SIZE + 1))


def test_a_callback_may_wait_for_a_later_future(group):
    with ahead_of_the_others():
        first, second = (dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future() for _ in range(2))
        both = first.then(lambda _: first.value()[0] + second.wait()[0])
    assert both.wait() == 2 * SIZE


def test_an_unmatched_receive_holds_no_other_future_back(group):
    late = dist.irecv(got := torch.zeros(1), (RANK - 1) % SIZE, group).get_future()
    with ahead_of_the_others():
        early = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
    assert early.wait()[0] == SIZE
    dist.send(torch.ones(1), (RANK + 1) % SIZE, group)
    late.wait()
    assert got == 1


def test_a_slow_callback_that_sends_is_no_deadlock(group):
    def send_late(_):
        time.sleep(1.5)
        for rank in range(1, SIZE):
            dist.send(torch.ones(1), rank, group)

    with ahead_of_the_others():
        future = dist.barrier(group, async_op=True).get_future()
        if RANK == 0:
            future.add_done_callback(send_late)
    if RANK:
        dist.recv(got := torch.zeros(1), 0, group)
        assert got == 1
    dist.barrier()


def test_a_barrier_completes_earlier_calls(group):
    with ahead_of_the_others():
        dist.all_gather(outputs := [torch.zeros(1) for _ in range(SIZE)], torch.ones(1), group, async_op=True)
    dist.barrier(group)
    assert sum(outputs) == SIZE


def test_an_expired_wait_leaves_the_call_going(group):
    with ahead_of_the_others():
        work = dist.all_reduce(total := torch.ones(1), group=group, async_op=True)
        if RANK == 0:
            with pytest.raises(TimeoutError, match="all_reduce") as caught:
                work.wait(timedelta(milliseconds=50))
            assert isinstance(caught.value, RuntimeError)
    assert work.wait()
    assert total == SIZE


@pytest.mark.parametrize("limited", ["group", "barrier"])
def test_time_limits(limited):
    limit = {limited: timedelta(seconds=0.2)}
    group = dist.new_group(timeout=limit.get("group"))
    with ahead_of_the_others():
        if RANK == 0:
            with pytest.raises(collectives.JobTimeoutError, match=r"limit of 0\.2 s") as caught:
                site = next_line()
                dist.barrier(group, timeout=limit.get("barrier"))
            assert site in str(caught.value)
    dist.destroy_process_group(group)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("async_op", [False, True])
def test_a_mismatch_names_the_users_line(group, async_op):
    length = 3 if RANK else 2
    with pytest.raises(collectives.MismatchError, match=r"float32\[2\]") as caught:
        site = next_line()
        work = dist.all_gather_into_tensor(torch.ones(length * SIZE), torch.ones(length), group, async_op)
        work.wait()
    assert site in str(caught.value)


def test_a_future_fails_for_real(group):
    future = dist.all_reduce(torch.ones(RANK + 1), group=group, async_op=True).get_future()
    with pytest.raises(RuntimeError, match="MismatchError"):
        torch.futures.wait_all([future])


def test_splits_that_disagree(group):
    taken = [2, 0, *[1] * (SIZE - 2)] if RANK == 0 else [1] * SIZE
    with pytest.raises(collectives.JobError) as caught:
        site = next_line()
        dist.all_to_all_single(torch.ones(SIZE), torch.ones(SIZE), taken, group=group)
        dist.barrier(group)
    assert site in str(caught.value)
    assert RANK or "expects float32[2] from rank 0, which sent float32[1]" in str(caught.value)


def test_avg_and_sum_of_integers_disagree(group):
    with pytest.raises(collectives.MismatchError):
        dist.all_reduce(torch.tensor(1), dist.ReduceOp.AVG if RANK else dist.ReduceOp.SUM, group)


def test_sparse_tensors_of_different_shapes(group):
    with pytest.raises(collectives.JobError) as caught:
        site = next_line()
        dist.all_reduce(torch.eye(3 if RANK else 2).to_sparse(), group=group)
    assert site in str(caught.value)


def test_a_barriers_own_limit_does_not_stay(group):
    dist.barrier(group, timeout=timedelta(seconds=50))
    assert group._get_backend(torch.device("cpu")).options._timeout == dist.default_pg_timeout


def test_a_cycle_of_receives_is_a_deadlock(group):
    with pytest.raises(collectives.DeadlockError) as caught:
        site = next_line()
        dist.recv(torch.zeros(1), (RANK + 1) % SIZE, group)
    assert site in str(caught.value)


def test_destroying_a_group_fails_its_unmatched_receive():
    group = dist.new_group()
    work = dist.irecv(torch.zeros(1), (RANK + 1) % SIZE, group)
    dist.destroy_process_group(group)
    with pytest.raises(ValueError, match="closed before irecv"):
        work.wait()
    dist.barrier()
