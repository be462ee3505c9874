"""What several reports say of a rank or a wait."""

from collections.abc import Collection

from ...protocol.messages import Report
from ...protocol.records import Wait
from ...wording import Row, by_value, fate, in_group, name_ranks
from ..roster import Member, Standing

SAME_ORDER = "Every member of a group must make the same collectives on it, in the same order."


def compose(kind: str, lines: list[str], ranks: Collection[int], case: int, culprit: int = -1) -> Report:
    return Report(kind, "\n".join(filter(None, lines)), tuple(sorted(set(ranks))), case, culprit)


def fate_of(member: Member, plural: bool = False) -> str:
    was, has = ("were", "have") if plural else ("was", "has")
    if member.standing is Standing.UNREACHABLE:
        return f"became unreachable with host {member.host}"
    if member.crash:
        return f"raised {member.crash}"
    if member.dying:
        return f"ended with a {member.dying.kind}"
    if member.returncode is not None:
        return fate(member.returncode, was)
    if member.said_goodbye or not member.gone:
        return f"{has} exited"
    return f"on host {member.host} {was} killed or became unreachable"


def fates_of(members: list[Member]) -> str:
    by_rank = {member.rank: member for member in members}
    sides = sorted(by_value({rank: fate_of(member) for rank, member in by_rank.items()}))
    return ", and ".join(f"{name_ranks(side)} {fate_of(by_rank[side[0]], plural=len(side) > 1)}" for side in sides)


def doing(member: Member, query: int, waits: list[Wait] | None = None, silent: bool = False) -> list[Row]:
    if member.gone:
        return [("", fate_of(member))]
    if member.peer is None:
        return [("", "has not called init()")]
    if silent or not member.answered(query) or member.state is None:
        return [("", "does not answer: it holds the GIL, or is stopped")]
    waits = member.waits if waits is None else waits
    threads, waiting = [thread for thread in member.state.threads if not thread.idle], {wait.thread for wait in waits}
    rows = [wait_row(wait, in_group(wait.group, wait.members)) for wait in waits]
    for thread in threads:
        if not (thread.in_library and thread.ident in waiting):
            subject = f"thread {thread.name} " * (len(threads) > 1)
            rows.append((thread.site, f"{subject}is {'in a call' if thread.in_library else 'outside the library'}"))
    return rows


def wait_row(wait: Wait, place: str) -> Row:
    number = f", collective #{wait.number}" * (wait.number > 0)
    whom = name_ranks(wait.on) + " to unlock it" * wait.for_lock if wait.on else "a message"
    more = f", with {wait.unlisted:,} more request{'s' * (wait.unlisted > 1)} pending" * bool(wait.unlisted)
    return wait.site, f"{wait.text}{number}{place}{',' * bool(number)} waits for {whom}{more}"
