"""This process's part in its job: the engine, the connection to the coordinator, and the groups that are open."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from .._control.errors import JobError, JobTimeoutError, exit_at_once, fatal_exception
from .._control.job import WORKER, Job
from .._control.protocol.records import CallHistory, Cause, Failure, Snapshot
from .._control.wording import aborted
from .._engine.startup import start_alone, start_with_peers
from .entry import hooks
from .entry.routes import Planner, planner_for
from .hashing import hash64
from .membership import Membership
from .waiting import Waiter

if TYPE_CHECKING:
    from .._control.rank.client import Client

_PAUSE = 0.02
_HASTY_EXIT_SECONDS = 0.5
_FEWEST_TO_SWEEP = 16  # open groups
_CACHED_PLACEMENTS = 64

hooks.install()


class Placement(NamedTuple):
    """Where this rank stands among a group's members."""

    rank: int
    local_rank: int
    local_size: int
    planner: Planner


class Runtime:
    def __init__(self, job: Job | None, timeout: float | None) -> None:
        """Meet the other ranks of `job`. Without one, this process is a world of its own."""
        self.timeout = timeout
        self.forked = self.has_seen_failure = self.stopped = self._leaving = False
        self.waiter = Waiter(self)
        self.client: Client | None = None
        self._open: dict[int, Membership] = {}
        self._sweep_at = _FEWEST_TO_SWEEP
        if job:
            from .._control.rank import client

            self.client = client.Client(job)
            started = start_with_peers(job, self.client)
        else:
            started = start_alone()
        self.engine, self.transport, self.framing, self.hosts, self.nodes, self._connections = started
        self.rank, self.size = (job.rank, job.size) if job else (0, 1)
        self.placement_of = lru_cache(_CACHED_PLACEMENTS)(self._placement_of)

        self.roles: dict[str, range] = {}
        for role, count in (job and job.roles) or [(WORKER, self.size)]:
            first = sum(map(len, self.roles.values()))
            self.roles[role] = range(first, first + count)
        self.role = next(role for role, ranks in self.roles.items() if self.rank in ranks)

        atexit.register(self.stop)
        with suppress(RuntimeError):  # the main thread has already ended
            threading._register_atexit(self._stop_if_dying)  # type: ignore[attr-defined]
        os.register_at_fork(after_in_child=self._leave_to_parent)
        if self.client:
            self.client.watch(self)

    def join(self, group: int, members: tuple[int, ...], holder: object) -> Membership:
        """Groups that the program has dropped are closed here, and not in a finalizer, which may run anywhere."""
        if len(self._open) >= self._sweep_at:
            for earlier in list(self._open.values()):
                earlier.close_if_dropped()
            self._sweep_at = 2 * len(self._open) + _FEWEST_TO_SWEEP
        membership = self._open[group] = Membership(self, group, members, self.timeout, holder)
        return membership

    def _placement_of(self, members: tuple[int, ...]) -> Placement:
        rank = members.index(self.rank)
        numbers: dict[int, int] = {}  # the hosts are numbered anew, so that groups that lie alike share their plans
        hosts = tuple(numbers.setdefault(self.hosts[member], len(numbers)) for member in members)
        neighbours = [member for member in members if self.nodes[member] == self.nodes[self.rank]]
        return Placement(rank, neighbours.index(self.rank), len(neighbours), planner_for(rank, hosts, self.framing))

    def forget(self, history: CallHistory) -> None:
        if self.client:
            self.client.closed(history)
        del self._open[history.group]

    def require_own_process(self) -> None:
        if self.forked:
            raise RuntimeError("this process was forked from a rank, and only the rank itself can use its groups")
        if self.stopped:
            self.end_leftover_thread()
            raise RuntimeError("this rank has left its job")

    def end_leftover_thread(self) -> None:
        """A daemon thread's call fails because the program has ended. That is expected, so it ends quietly."""
        if self._leaving and threading.current_thread().daemon and not threading.main_thread().is_alive():
            raise SystemExit

    def drop_silent_peers(self) -> None:
        for rank in self._connections.silent_peers():
            self.engine.lose(rank)

    def explain(self, failure: Failure) -> JobError:
        self.has_seen_failure = True
        if self.client:
            return self.client.explain(failure)
        # With no peers, only a time limit or an interruption ends a call.
        kind = JobTimeoutError if failure.cause is Cause.TIMEOUT else JobError
        return kind(f"{failure.text} at {failure.site} did not finish within {failure.detail} s", [self.rank])

    def shrink(self, membership: Membership) -> tuple[int, tuple[int, ...]]:
        """The id and the members of the group that succeeds this one."""
        membership.require_open()
        membership.fail(JobError("this group was shrunk; use the group that shrink() returned", [self.rank]))
        if not self.client:
            return hash64(membership.id, monotonic()), membership.members

        def pause() -> None:
            self.engine.wait([], _PAUSE, False)

        group, members = self.client.shrink(membership.id, membership.members, pause, membership.timeout)
        return group, tuple(members)

    def abort(self, status: int, site: str) -> NoReturn:
        self.require_own_process()
        if self.client:
            self.client.abort(status, site)
        print(aborted(self.rank, status, site), file=sys.stderr)
        exit_at_once(status)

    def stop_waiting(self) -> None:
        """The program has failed, so its unfinished requests must not hold up its exit."""
        self.has_seen_failure = True
        for membership in list(self._open.values()):
            membership.stop_waiting()

    def stop(self) -> None:
        """Leave the job. All that was sent is delivered first, unless the program is dying of an exception."""
        if self.forked or self.stopped:
            return
        self._leaving = True
        dying = fatal_exception() is not None
        histories = unraised = None
        try:
            for membership in [] if dying else list(self._open.values()):
                if (error := membership.finish_requests()) and not unraised:
                    text = f"on rank {self.rank}, a call that nobody waited for raised {error!r}"
                    unraised = error if isinstance(error, JobError) else JobError(text, [self.rank])
            histories, start = self._histories(), monotonic()  # before the engine revokes every group
            while not self.engine.drain(_PAUSE) and not (dying and monotonic() - start > _HASTY_EXIT_SECONDS):
                self.drop_silent_peers()
        finally:
            self.stopped = True
            self.engine.stop()
            self._connections.close()
            if self.client:
                self.client.leave(histories or self._histories(), unraised)

    # What the control thread asks: see `records.Observed`.

    def longest_wait(self) -> float:
        return self.waiter.longest_wait()

    def snapshot(self) -> Snapshot:
        self.waiter.poll_blocked()
        moves, needs, sent, taken = self.engine.snapshot()
        waits = self.waiter.waits()
        return Snapshot(waits, tuple(sorted({*needs}.union(*(wait.on for wait in waits)))), moves, sent, taken)

    def working_groups(self) -> list[int]:
        return [membership.id for membership in list(self._open.values()) if not membership.context.failure]

    def history(self, group: int) -> CallHistory | None:
        membership = self._open.get(group)
        return membership.history() if membership else None

    def lose_peer(self, rank: int) -> None:
        self.engine.lose(rank)

    def fail_group(self, group: int, error: JobError) -> None:
        if membership := self._open.get(group):
            membership.fail(error)

    def _stop_if_dying(self) -> None:
        """Python waits for the program's threads before `atexit`, perhaps for ever, and the peers would wait too."""
        if fatal_exception() is not None and sum(not thread.daemon for thread in threading.enumerate()) > 1:
            self.stop()

    def _histories(self) -> list[CallHistory]:
        return [membership.history() for membership in list(self._open.values())]

    def _leave_to_parent(self) -> None:
        """In a forked child. If it kept the sockets, peers would not see the rank die."""
        if not self.forked:
            self.forked = True
            self._connections.close()
            if self.client:
                self.client.forget()
