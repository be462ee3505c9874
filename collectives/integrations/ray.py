"""A job whose ranks are Ray actors."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from .._control.bootstrap import handover
from .._control.errors import JobTimeoutError, MismatchError, PeerLostError
from .._control.senders import count_as_own
from .._control.settings import SETTINGS
from .._control.wording import name_ranks
from .._core import world
from .._core.membership import membership_of
from .._functions.calls import check_size, pack_call
from .._functions.outcomes import Raised, Returned, cause_among, perform

__all__ = ["run"]

_Value = TypeVar("_Value")
_SETTLE_SECONDS = 1.0  # after a failure, for the rank that caused it to be heard too


def run(fn: Callable[..., _Value], n: int, *args: Any, **kwargs: Any) -> list[_Value]:
    """Call `fn(world, *args, **kwargs)` in each of `n` new actors, and return their results in rank order.

    If the job fails, this raises the exception of the rank that caused it, with that rank's traceback as its cause.

    For example:
        def total(world, scale):
            return world.all_reduce(np.array([scale * world.rank])).item()

        collectives.integrations.ray.run(total, 3, 10)  # [30, 30, 30]
    """
    size, call = check_size(n), ray.put(pack_call(fn, args, kwargs))
    # All ranks must run at once. If there is no CPU for each they share, where Ray would keep them waiting for ever.
    roomy = ray.available_resources().get("CPU", 0) >= size
    options = {"num_cpus": 1} if roomy else {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
    actor_class = ray.remote(**options)(_Rank)
    actors = [actor_class.remote() for _ in range(size)]
    try:
        invitation = actors[0].invite.remote(_introductions(actors))
        calls = [actor.call.remote(rank, invitation, call) for rank, actor in enumerate(actors)]
        exits = [actor.leave.remote() for actor in actors]
        results = _results(calls)
        try:
            ray.get(exits)
        except ray.exceptions.RayActorError:
            text = "the ranks disagreed on a collective, which showed only as they left. The report is in their output."
            raise MismatchError(text, range(size)) from None
        return results
    finally:
        for actor in actors:
            ray.kill(actor)


class _Rank:
    def introduce(self, settings: dict[str, str]) -> str:
        os.environ.update(settings | dict(os.environ))  # a node's own settings win
        return handover.introduce()

    def invite(self, introductions: list[str]) -> str:
        return handover.invite(introductions)

    def call(self, rank: int, invitation: str, call: bytes) -> Returned | Raised:
        job = handover.accept(rank, invitation)
        os.environ.update(job.to_variables(), RANK=str(rank), WORLD_SIZE=str(job.size))
        # No deadlock can be proved beside a thread that might still send. Ray's will not, so they count as ours.
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            count_as_own(thread)
        return perform(call, rank)

    def leave(self) -> None:
        """Tell the peers that no more will come. An actor's process does not exit when its work is done."""
        if group := world.current():
            membership_of(group).runtime.stop()


def _introductions(actors: list[Any]) -> list[str]:
    settings = {name: os.environ[name] for name in SETTINGS if name in os.environ}
    limit = handover.rendezvous_limit()
    asked = [actor.introduce.remote(settings) for actor in actors]
    if late := ray.wait(asked, num_returns=len(asked), timeout=limit)[1]:
        ranks = list(map(asked.index, late))
        raise JobTimeoutError(f"Ray did not start the actors for {name_ranks(ranks)} within {limit:g} s.", ranks)
    return list(ray.get(asked))


def _results(calls: list[Any]) -> list[Any]:
    outcomes: dict[int, Returned | Raised] = {}
    deaths: list[PeerLostError] = []
    waiting, deadline = calls, None
    while waiting and (deadline is None or time.monotonic() < deadline):
        ended, waiting = ray.wait(waiting, timeout=deadline and max(0.0, deadline - time.monotonic()))
        for rank in map(calls.index, ended):
            try:
                outcomes[rank] = ray.get(calls[rank])
            except ray.exceptions.RayActorError as error:
                deaths.append(PeerLostError(f"the actor of rank {rank} died before its function returned.", [rank]))
                deaths[-1].__cause__ = error
            if not isinstance(outcomes.get(rank), Returned):
                deadline = deadline or time.monotonic() + _SETTLE_SECONDS
    failure = cause_among(outcomes.values())
    if deaths and (not failure or failure.between_ranks):
        raise deaths[0]
    if failure:
        raise failure.error()
    return [outcome.value() for _, outcome in sorted(outcomes.items()) if isinstance(outcome, Returned)]
