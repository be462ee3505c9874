"""Steps for what real programs do beside their calls: they are interrupted, drop things, and have finalizers."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import collectives
from tests.support.helpers import alarm, is_large, large

_LIBRARY = os.path.dirname(collectives.__file__) + os.sep
_IN_FLIGHT_BYTES = 2**20
_idle_pool = ThreadPoolExecutor(2)


def start_idle_threads():
    assert list(_idle_pool.map(abs, [-1, -2])) == [1, 2]


class Interrupted(NamedTuple):
    """Ctrl-C strikes one rank somewhere in a call, and it tries again. Every rank gets the right value or an error."""

    rank: int
    call: str
    seconds: float

    def play(self, group):
        with suppress(collectives.JobError), group.subgroup(range(group.size)) as own:
            if group.rank == self.rank and threading.current_thread() is threading.main_thread():
                try:
                    with alarm(_ctrl_c, self.seconds):
                        self._call(own)
                except KeyboardInterrupt:
                    self._call(own)
            else:
                self._call(own)
            own.barrier()

    def _call(self, group):
        size = group.size
        if self.call == "all_reduce_many":  # like transfers, of which any two would match
            xs = [np.full((512, 256), 10.0**power).T for power in range(3)]
            assert [set(total.flat[::999]) for total in group.all_reduce_many(xs)] == [{size * x[0, 0]} for x in xs]
        elif self.call == "all_reduce":
            assert (group.all_reduce(np.ones(100_000)) == size).all()
        elif self.call == "all_reduce_object":
            assert group.all_reduce_object([group.rank]) == list(range(size))
        else:
            assert (group.shared_array(3) == 0).all()


def _ctrl_c(_, frame):
    """Only within the library, and not in a finalizer, where Python would print the exception."""
    files = []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    if files[0].startswith(_LIBRARY) and weakref.__file__ not in files:
        raise KeyboardInterrupt


class Dropped(NamedTuple):
    """Groups that nobody closes, with requests that nobody waits for."""

    count: int

    def play(self, group):
        for number in range(self.count):
            own = group.subgroup(range(group.size))
            own.all_reduce(np.ones(10 ** (number % 5)), async_op=True)
            own.isend(np.full(10 ** (number % 5), group.rank), (group.rank + 1) % group.size)
            assert (own.recv() == (group.rank - 1) % group.size).all()


class Finalized(NamedTuple):
    """A group with a posted receive, which the collector closes on whichever thread it runs."""

    collects: bool

    def play(self, group):
        owner = _Owner(group.subgroup(range(group.size)))
        assert owner.group.all_reduce(1) == group.size
        del owner
        if self.collects:
            gc.collect(1)


class _Owner:
    def __init__(self, group):
        self.group, self.cycle, self.stop = group, self, group.irecv(tag=9)
        weakref.finalize(self, group.close)


class Signalled(NamedTuple):
    """A signal's handler closes one group, in the middle of calls on another."""

    seconds: float

    def play(self, group):
        with group.subgroup([group.rank]) as own:
            own.irecv()
            if threading.current_thread() is not threading.main_thread():
                assert group.all_reduce(1) == group.size
                return
            with alarm(lambda *_: own.close(), self.seconds):
                assert group.all_reduce(1) == group.size
                own.close()


def exit_with_data_in_flight(world, seconds):
    """All but rank 0 end without waiting for what they send it, and it comes for that late."""
    mine = large(world.rank, _IN_FLIGHT_BYTES)
    if world.rank:
        world.isend(mine, 0)
        world.gather_v(mine, async_op=True)
        return
    time.sleep(seconds)
    for rank, gathered in enumerate(world.gather_v(mine)):
        assert is_large(gathered, rank, _IN_FLIGHT_BYTES)
        assert not rank or is_large(world.recv(rank), rank, _IN_FLIGHT_BYTES)
