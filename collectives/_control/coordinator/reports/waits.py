"""Reports on who waits for whom."""

from collections.abc import Collection, Mapping

from ...protocol.messages import Report
from ...protocol.records import Wait
from ...wording import agree, in_groups, name_ranks, table
from ..group_logs import GroupLog
from ..roster import Member, Roster
from .failures import missed
from .parts import compose, doing, fate_of, wait_row

_MOST_THREADS = 4


def deadlock(waits: Mapping[int, list[Wait]], roster: Roster, logs: Mapping[int, GroupLog]) -> Report:
    """A receive from ANY does not fail when a sender is lost, so a lost rank may be the cause."""
    every = [wait for its_waits in waits.values() for wait in its_waits]
    head = f"{agree(waits, 'waits for itself', 'wait for each other')}, so none of these calls can ever return."
    places = in_groups({wait.group: wait.members for wait in every})
    rows = [(rank, wait_row(wait, places[wait.group])) for rank in sorted(waits) for wait in waits[rank]]
    if lost := [member for member in roster if member.gone and _was_needed(member, waits, roster, logs)]:
        return missed(lost, "", rows, every[0].group)
    senders = {rank for waiter, its in waits.items() for wait in its if waiter in wait.on for rank in wait.members}
    rows += [(rank, ("", fate_of(roster[rank]))) for rank in sorted(senders) if roster[rank].gone]
    if any(wait.for_lock for wait in every):
        advice = "Unlock before you wait for other ranks, and take several locks in the same order on every rank."
    elif len(places) > 1:
        advice = (
            "They wait on different groups. Make each call on the same group, and in the same order, on every rank."
        )
    elif any(wait.number for wait in every):
        advice = "A rank cannot send while it waits in a collective. Put the calls in the same order on every rank."
    else:
        advice = "No matching message was sent. Check sources and tags, send before you receive, or use sendrecv()."
    return compose("DeadlockError", [head, *table(rows), advice], waits, every[0].group)


def _was_needed(gone: Member, waits: Mapping[int, list[Wait]], roster: Roster, logs: Mapping[int, GroupLog]) -> bool:
    """Whether it never made a collective that is awaited, or a receive from ANY could have had it.

    For the latter it must have failed, or no sender may be left. A rank finds that by itself too, with the same result.
    """
    for waiter, its_waits in waits.items():
        for wait in (wait for wait in its_waits if gone.rank in wait.members):
            calls = logs[wait.group].calls_of(gone.rank) if wait.group in logs else 0
            if wait.number > calls:
                return True
            if wait.from_any and (gone.failed or all(roster[rank].gone for rank in wait.members if rank != waiter)):
                return True
    return False


def stall(waits: Mapping[int, list[Wait]], roster: Roster, rescuers: Mapping[int, list[str]]) -> str:
    """`rescuers` names, by rank, the threads without which this would be a deadlock."""
    seconds = max((wait.seconds for its_waits in waits.values() for wait in its_waits), default=0)
    who = agree([rank for rank in waits if waits[rank]], "has", "have")
    head = f"collectives: {who} been waiting for up to {round(seconds, 0 if seconds >= 10 else 1):g} s."
    awaited = {rank for its_waits in waits.values() for wait in its_waits for rank in wait.on if not waits.get(rank)}
    ends = [f"In the end they wait for {name_ranks(awaited)}."] if awaited else []
    ranks_by_name: dict[str, list[int]] = {}
    for rank, names in rescuers.items():
        for name in names:
            ranks_by_name.setdefault(name, []).append(rank)
    if threads := [f"thread {name} of {name_ranks(ranks)}" for name, ranks in ranks_by_name.items()]:
        others = [f"one of {len(threads) - _MOST_THREADS} more"] * (len(threads) > _MOST_THREADS)
        ends.append(f"This is a deadlock, unless {' or '.join(threads[:_MOST_THREADS] + others)} ends it.")
    return "\n".join([f"{head} The job goes on.", *_overview(waits, roster), *ends])


def stacks(waits: Mapping[int, list[Wait]], roster: Roster) -> str:
    lines = ["collectives: what each rank is doing. The job goes on.", *_overview(waits, roster)]
    ranks_by_stack: dict[tuple[str, str], list[int]] = {}
    for member in roster:
        for thread in member.stacks if member.connected and member.rank in waits else ():
            ranks_by_stack.setdefault((thread.name, thread.stack.rstrip()), []).append(member.rank)
    for (name, stack), ranks in ranks_by_stack.items():
        lines += [f"Stack of {name_ranks(ranks)}, thread {name} (most recent call last):", stack]
    if silent := [member.rank for member in roster if member.rank not in waits]:
        lines.append(f"Stack of {name_ranks(silent)}, printed by a signal handler as soon as that can run:")
    return "\n".join(lines)


def _overview(waits: Mapping[int, list[Wait]], roster: Roster) -> list[str]:
    """`waits` has an entry for every rank but those that do not answer."""
    return table((m.rank, row) for m in roster for row in doing(m, 0, waits.get(m.rank), silent=m.rank not in waits))


def slow_to_arrive(missing: Collection[int], seconds: float) -> str:
    return f"collectives: for {seconds:g} s the other ranks have waited in init() for {name_ranks(missing)}."
