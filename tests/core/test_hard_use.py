"""Interrupts between transfers, things that match by accident, dropped groups, and ranks that run ahead."""

import gc
import threading
import time
import weakref
from contextlib import suppress
from unittest import mock

import numpy as np
import psutil
import pytest

from collectives import JobError, MismatchError
from collectives._control.senders import count_as_own
from collectives._core.conveniences import colors
from tests.support.helpers import alarm, is_large, large


def ctrl_c(*_, **__):
    raise KeyboardInterrupt


class Unpickled:
    def __reduce__(self):
        return ctrl_c, ()


def interrupt_many(group):
    with mock.patch.object(np, "concatenate", side_effect=[np.ones(2), KeyboardInterrupt]):
        reduce_many(group)


def reduce_many(group):
    group.all_reduce_many([np.ones(1, dtype) for dtype in "ddff"])


def interrupt_split(group):
    with mock.patch.object(colors, "zip", ctrl_c, create=True):
        group.split(0, 2**70)


def fold_or_stop(a, b):
    return ctrl_c() if fold_or_stop.stops else a + b


def interrupted_fold(name):
    def call(group):
        with mock.patch.object(fold_or_stop, "stops", group.rank == 0, create=True):
            getattr(group, name)(1, fold_or_stop)

    return call


def test_an_interrupt_between_or_after_the_transfers_of_a_call_revokes_the_group(group):
    calls = [
        (interrupt_many, reduce_many),
        (interrupt_split, lambda own: own.split(0, 2**70)),
        (lambda own: own.gather_object(None), lambda own: own.gather_object(Unpickled())),
        *[(interrupted_fold(name),) * 2 for name in ("all_reduce", "all_reduce_object")],
    ]
    for interrupted, undisturbed in calls:
        with suppress(JobError), group.subgroup(range(group.size)) as own:
            if group.rank:
                undisturbed(own)
                continue
            with pytest.raises(KeyboardInterrupt):
                interrupted(own)
            with pytest.raises(JobError, match="revoked after KeyboardInterrupt"):
                own.barrier(async_op=True)


def test_what_could_match_by_accident_is_refused_before_anything_is_sent(group):
    class Layer:
        def __repr__(self):
            return "Linear(4, 4)"

    x = np.ones(3)
    with pytest.raises(ValueError, match=r"several keys that show as Linear\(4, 4\)"):
        group.all_reduce_many({Layer(): x, Layer(): x})
    for op, name in [(sum, "sum"), (np.sum, "sum"), (np.max, "max"), (min, "min"), (any, "lor")]:
        with pytest.raises(TypeError, match=f"pass '{name}'"):
            group.all_reduce(x, op)
        with pytest.raises(TypeError, match=f"pass '{name}'"):
            group.all_reduce_many([np.ones(1), x], op)
    with pytest.raises(TypeError, match=r"operator\.add"):
        group.all_reduce_object(x, sum)
    assert group.all_reduce(group.rank, max) == group.all_reduce_object(group.rank, max) == 2


@pytest.mark.parametrize("transport", ["auto"])
def test_advice_on_shapes_names_the_call_that_would_work(group):
    odd = 3 * (1 + group.rank)
    for call, advice in [
        (lambda own: own.all_gather(np.ones((odd, 2))), "pass uneven=True"),
        (lambda own: own.all_gather(np.ones((2, odd)), axis=1), "pass uneven=True"),
        (lambda own: own.all_gather(np.ones((2, odd)), uneven=True), "use all_gather_v()"),
        (lambda own: own.all_to_all(np.ones(odd)), "use all_to_all_v()"),
        (lambda own: own.all_reduce(np.ones(odd)), "Pad the short array"),
    ]:
        with pytest.raises(MismatchError) as caught, group.subgroup(range(group.size)) as own:
            call(own)
        assert advice in str(caught.value)


def test_dropped_groups_are_freed_and_their_requests_go_on(group):
    before, freed = len(group._membership.runtime._open), []
    other = group.subgroup(range(group.size))
    if group.rank == 0:
        request, other = other.irecv(1), None
    for _ in range(2 * before + 100):
        dropped = group.subgroup([group.rank])
        freed.append(weakref.ref(dropped._membership))
    gc.collect()
    assert freed[0]() is None and len(group._membership.runtime._open) < 2 * before + 40
    group.barrier()
    if group.rank == 1:
        other.send(7, 0)
    assert group.rank or request.wait() == 7


def test_close_on_one_of_our_threads_waits_for_nothing(group):
    """A finalizer can run there. The barrier cannot finish until rank 0 has got past its `close`."""
    own = group.subgroup(range(group.size))
    if group.rank == 0:
        request, thread = own.barrier(async_op=True), threading.Thread(target=own.close, daemon=True)
        count_as_own(thread)
        thread.start()
        thread.join(20)
        assert not thread.is_alive()
    group.barrier()
    request.wait() if group.rank == 0 else own.barrier()
    own.close()


def test_a_signal_handler_may_close_the_group_that_is_waited_on(group):
    own = group.subgroup([group.rank])
    with alarm(lambda *_: own.close(), 0.03), pytest.raises(ValueError, match="closed"):
        own.recv()


@pytest.mark.cluster
def test_a_posted_or_polled_receive_lets_no_peer_run_ahead(group):
    x, process, growth = np.ones(1 << 20, np.uint8), psutil.Process(), 0
    before, stop = process.memory_info().rss, group.irecv(0, tag=99)
    time.sleep(bool(group.rank))
    for _ in range(300):
        if group.rank:
            growth = max(growth, process.memory_info().rss - before)
            assert not stop.done()
            time.sleep(0.003)
        group.broadcast(x, out=x)
    assert stop.cancel() and growth < 100 << 20


@pytest.mark.parametrize("polls", [False, True])
def test_a_message_arrives_from_behind_collectives_that_are_held_back(group, polls):
    nbytes = 20 << 20
    if group.rank == 2:
        return
    with group.subgroup([0, 1]) as pair:
        if pair.rank == 0:
            pair.broadcast(large(0, nbytes))
            pair.send(1, 1)
        else:
            while polls and not pair.probe(0, block=False):
                pass
            assert pair.recv(0) == 1 and is_large(pair.broadcast(None), 0, nbytes)


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3, 2)), ((0, 2), (0, 3)), ((1, 1, 1, 1, 2, 1), (1, 1, 1, 1, 1, 2))], ids=str
)
def test_shapes_with_equally_many_axes_and_elements_still_differ(group, shapes):
    with pytest.raises(MismatchError, match="rank 2 disagrees with ranks 0, 1"):
        group.all_reduce(np.ones(shapes[group.rank == 2]))


@pytest.mark.parametrize(
    ("axis", "odd_shape", "advice"),
    [(0, (5, 3), "pass uneven=True"), (1, (2, 5), "pass uneven=True"), (1, (5, 3), r"use all_gather_v\(\)")],
)
def test_uneven_is_advised_only_where_the_joined_axis_differs(group, axis, odd_shape, advice):
    with pytest.raises(MismatchError, match=advice):
        group.all_gather(np.ones(odd_shape if group.rank == 2 else (2, 3)), axis=axis)
