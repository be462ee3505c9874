"""A rank that waits: its threads, its signals, its forks, and the processor time that it uses."""

import gc
import os
import signal
import socket
import threading
import time
import traceback
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from collectives import JobError
from collectives._core.entry.requests import state_of
from collectives._core.waiting import Waiter
from tests.support.crew import Crew
from tests.support.helpers import alarm, finishes_without_looking_again, in_threads, is_large, large, neighbours


def test_threads_use_different_groups_at_once(group):
    def work(index):
        with groups[index] as mine:
            for step in range(40):
                assert (mine.all_reduce(np.full(8 ** (step % 7), index + step)) == 3 * (index + step)).all()

    groups = [group.subgroup(np.roll(range(3), index)) for index in range(3)]
    in_threads(work, range(3))


def test_threads_send_and_receive_on_one_group(group):
    left, right = neighbours(group)

    def work(index):
        tag, sends = divmod(index, 2)
        for step in range(40):
            x = np.full(8 ** (step % 7), 100 * tag + step)
            assert group.send(x, right, tag) is None if sends else np.array_equal(group.recv(left, tag), x)

    in_threads(work, range(6))


def test_threads_that_compete_get_each_message_once(group):
    for number in range(60):
        group.send(number, neighbours(group)[1])
    got = in_threads(lambda _: [int(group.recv()) for _ in range(20)], range(3))
    assert sorted(number for numbers in got for number in numbers) == list(range(60))


def test_threads_wait_for_one_request(group):
    time.sleep(0.03 * group.rank)
    request = group.all_reduce(1, np.add, async_op=True)
    first, second = in_threads(lambda _: request.wait(), range(2))
    assert first is second and first == 3


def test_waiting_releases_the_gil(group):
    sender = threading.Timer(0.1, group.send, (5, group.rank))
    sender.start()
    assert group.recv(group.rank) == 5
    sender.join()


def test_a_handler_that_returns_disturbs_no_call(group):
    left, right = neighbours(group)
    caught = []
    with alarm(lambda *_: caught.append(1), 0.001, every=0.001):
        for late in range(3):
            time.sleep(0.04 * (group.rank == late))
            assert is_large(group.all_reduce(large(group.rank, 2**21), "max"), 2, 2**21)
            assert is_large(group.sendrecv(large(group.rank, 2**21), right, left), left, 2**21)
        assert signal.getitimer(signal.ITIMER_REAL)[1] == 0.001
    assert caught


def test_a_handler_may_call_the_library(group):
    with alarm(lambda *_: group.send(np.array(5), group.rank), 0.05):
        assert group.recv(group.rank) == 5


@contextmanager
def ctrl_c_once_it_waits():
    """A timer alone would strike before the call, on a rank that has lost its core for a moment."""
    pending = [KeyboardInterrupt]

    def strike(_, frame):
        if any(each.f_code is Waiter.wait.__code__ for each, _ in traceback.walk_stack(frame)) and pending:
            raise pending.pop()

    with alarm(strike, 0.03, every=0.03), pytest.raises(KeyboardInterrupt):
        yield


def test_ctrl_c_in_a_receive_withdraws_it(group):
    left, right = neighbours(group)
    out = np.zeros(1)
    for call in (lambda: group.recv(left, out=out), group.probe):
        with ctrl_c_once_it_waits():
            call()
    request = group.irecv(left)
    with ctrl_c_once_it_waits():
        request.wait()
    group.barrier()
    group.send([1.0], right)
    assert (request.wait(), out) == (1, 0)


def test_a_function_that_ctrl_c_cuts_short_is_not_run_again_on_what_it_changed(group):
    interruptions = [KeyboardInterrupt]

    def add_in_place(a, b):
        a += b
        if interruptions:
            raise interruptions.pop()
        return a

    request = group.all_reduce([1], add_in_place, async_op=True)
    with pytest.raises(KeyboardInterrupt):
        request.wait()
    with pytest.raises(RuntimeError, match="op was interrupted"):
        request.wait()


def test_a_wait_that_ctrl_c_cuts_short_while_it_joins_blocks_can_be_repeated(group):
    request = group.all_gather([[group.rank]], axis=1, uneven=True, async_op=True)
    with mock.patch("numpy.concatenate", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        request.wait()
    assert request.wait().tolist() == [[0, 1, 2]]


def test_ctrl_c_in_a_send_never_tears_the_message(group):
    if group.rank == 0:
        x = large(0, 2**25)
        try:
            with alarm(signal.default_int_handler, 0.03):
                group.send(x, 1)
        except KeyboardInterrupt:
            x[:] = 0
        group.send(7, 1)
    if group.rank == 1:
        time.sleep(0.2)
        first = group.recv(0)
        assert first == 7 if first.ndim == 0 else is_large(first, 0, 2**25) and group.recv(0) == 7


def test_after_ctrl_c_in_a_collective_the_group_refuses_all_but_shrink_and_close(group):
    doomed, x = group.subgroup(range(3)), np.ones(3)
    doomed.all_reduce(x)
    group.barrier()
    if group.rank == 0:
        with ctrl_c_once_it_waits():
            doomed.all_reduce(x)
        calls = [doomed.barrier, doomed.recv, doomed.irecv, doomed.probe, lambda: doomed.all_reduce(x)]
        for call in (*calls, lambda: doomed.send(x, 0), lambda: doomed.split(0), lambda: doomed.subgroup([0])):
            with pytest.raises(JobError):
                call()
    group.barrier()
    with doomed, doomed.shrink() as mended:
        assert mended.all_reduce(1) == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_at_once(group):
    left, right = neighbours(group)
    x, pending = np.ones(3), group.irecv(left, 1)
    calls = [group.barrier, lambda: group.all_reduce(x), lambda: group.send(x, right), lambda: group.recv(left)]
    for call in calls:
        call()
    if (child := os.fork()) == 0:
        try:
            for call in (*calls, pending.wait, pending.done, group.probe, lambda: group.split(0)):
                with pytest.raises(RuntimeError, match="fork"):
                    call()
            group.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    group.send(4, right, 1)
    assert (pending.wait(), group.all_reduce(1)) == (4, 3)


def test_two_seconds_of_waiting_take_under_a_tenth_of_a_second(group):
    gc.collect()  # or earlier tests may have brought a full collection near, which takes much of that time
    group.barrier()
    if group.rank == 0:
        time.sleep(2)
        group.send(0, 1)
        group.send(0, 2)
        return
    before = time.process_time()
    group.recv() if group.rank == 1 else group.probe()
    assert time.process_time() - before < 0.1


@pytest.mark.parametrize("sleeper", [0, 1], ids=["sender", "receiver"])
def test_a_sleeper_is_woken_by_its_peer(group, sleeper):
    """A call looks again every 50 ms, which would hide a missed wake-up. Here the engine may sleep for an hour."""
    if group.rank == 2:
        return
    if group.rank != sleeper:
        time.sleep(0.2)
    request = group.isend(large(0), 1) if group.rank == 0 else group.irecv(0)
    assert group._membership.runtime.engine.wait([state_of(request)], 3600, True)
    assert group.rank == 0 or is_large(request.wait(), 0)


@pytest.mark.cluster
def test_sockets_that_hold_less_than_a_frame_bring_no_collective_to_a_standstill():
    crew = Crew(3, "tcp")  # of its own, since a socket never goes back to tuning its buffers
    try:
        crew.run(use_small_sockets)
    finally:
        crew.dismiss()


def use_small_sockets(group):
    for connection in group._membership.runtime._connections.sockets.values():
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            connection.setsockopt(socket.SOL_SOCKET, option, 2**17)
    finishes_without_looking_again(group, 2**23)
