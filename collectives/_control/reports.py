"""The text of every error and warning about ranks: who, in which call, at which line, and what to do."""

from collections.abc import Collection, Mapping

from .books import FORGOTTEN, Book
from .job import Job
from .messages import RENDEZVOUS, Report
from .records import Calls, Cause, Failure, Wait
from .roster import Member, Roster
from .wording import Row, agree, by_value, in_group, in_groups, name_ranks, table
from .wording import fate as fate

_SAME_ORDER = "Every member of a group must make the same collectives on it, in the same order."
_REMEDIES = {
    "dtype": "Convert the arrays to one dtype first, with astype().",
    "shape": "Pad the short array, or reduce it to a fixed shape first.",
    "op": "Pass the same op everywhere.",
    "root": "The root is a rank within the group: pass the same number everywhere.",
}
_TO_SURVIVE = "To go on without a lost rank, run with --min-ranks, catch this error and call shrink()."


def mismatch(book: Book, number: int, roster: Roster) -> Report:
    where = in_group(book.group, book.members)
    if number == FORGOTTEN:
        return _forgotten_mismatch(book, where)
    calls = {rank: call for rank in book.members if (call := book.call(rank, number))}
    absent = [rank for rank in book.members if rank not in calls]
    sides = by_value({rank: call.check for rank, call in calls.items()})
    rows = [(rank, (calls[rank].site, calls[rank].text)) for side in sides for rank in side]
    rows += [(rank, ("", _absence(book, roster[rank], number))) for rank in absent]
    if len(sides) > 1:
        few = [rank for side in sides[:-1] for rank in side]
        head = f"{agree(few, 'disagrees', 'disagree')} with {name_ranks(sides[-1])} on collective #{number}{where}."
        advice, involved = _advice([calls[side[0]] for side in sides]), list(calls)
    else:
        behind = [rank for rank in absent if book.calls_of(rank) < number]
        head = f"{name_ranks(behind or absent)} never made collective #{number}{where}, as others did."
        advice, involved = [_SAME_ORDER, "Look for a loop or a branch that depends on the rank."], list(book.members)
    return _report("MismatchError", [head, *table(rows), *advice], involved, book.group)


def _absence(book: Book, member: Member, number: int) -> str:
    calls = book.calls_of(member.rank)
    if calls >= number:
        return f"has gone on to collective #{calls}, and no longer remembers this one"
    if member.left and member.rank not in book.ledgers:
        return "exited, and never made this group"
    if member.rank in book.closed:
        return f"closed the group or exited after {calls} collective{'s' * (calls != 1)}"
    return _fate_of(member) if member.gone else "had not reached it"


def _advice(calls: list[Calls]) -> list[str]:
    differing = [term for term in ("call", *_REMEDIES) if len({call.terms.get(term) for call in calls}) > 1]
    if not differing or "call" in differing:
        return [_SAME_ORDER, "Look for a call that only some ranks make, or a loop that some leave early."]
    name = calls[0].terms.get("call", "A collective")
    return [f"{name} needs the same {' and '.join(differing)} on every rank.", *map(_REMEDIES.__getitem__, differing)]


def _forgotten_mismatch(book: Book, where: str) -> Report:
    head = f"{name_ranks(book.ledgers)} disagreed on a collective{where}, too long ago to say which. Their last were:"
    last = {rank: call for rank in sorted(book.ledgers) if (call := book.call(rank, book.calls_of(rank)))}
    rows = [(rank, (call.site, f"#{book.calls_of(rank)} {call.text}")) for rank, call in last.items()]
    advice = "Look for a call in which two ranks both took themselves for the root."
    return _report("MismatchError", [head, *table(rows), _SAME_ORDER, advice], book.ledgers, book.group)


def unnoticed(found: list[Report]) -> str:
    if not found:
        return ""
    more = f" {len(found) - 1} more groups ended in a mismatch too." * (len(found) > 1)
    return f"{found[0].kind}: {found[0].text}\nNo call raised this error: it showed only at close or exit.{more}"


def failure(book: Book, rank: int, origin: Failure, roster: Roster) -> Report:
    """For a group whose trouble began when `origin` befell `rank`."""
    calls = {each: (failed.site, failed.text) for each, failed in sorted(book.failures.items())}
    waiting = [each for each in book.members if each not in calls]
    calls |= {
        each: (wait.site, wait.text) for each in waiting for wait in roster[each].waits if wait.group == book.group
    }
    if origin.cause is Cause.TIMEOUT:
        return _timeout(book, rank, origin, calls, roster)
    if origin.cause in (Cause.LOST, Cause.ABANDONED) and origin.peer >= 0:
        return _lost(book, rank, origin, calls, roster)
    return unaided(rank, origin, calls)


def _timeout(book: Book, rank: int, origin: Failure, calls: dict[int, Row], roster: Roster) -> Report:
    if origin.number:
        late = [each for each in book.members if each not in calls and book.calls_of(each) < origin.number]
    else:
        late = [each for each in book.members if each != rank and origin.peer == -1]
    late = late or [peer for peer in [origin.peer] if peer >= 0]
    rows = [*calls.items(), *((r, row) for r in late if r not in calls for row in _doing(roster[r], book.query))]
    return unaided(rank, origin, rows=rows, late=late)


def _lost(book: Book, rank: int, origin: Failure, calls: dict[int, Row], roster: Roster) -> Report:
    peer, where = roster[origin.peer], in_group(book.group, book.members)
    # Ranks that went because they had lost another are not the news.
    lost = [each for each in (roster[r] for r in book.members) if each.gone and each.failed and each.culprit < 0]
    if peer.culprit >= 0 and not peer.crash and roster[peer.culprit].failed and roster[peer.culprit] not in lost:
        lost.append(roster[peer.culprit])
    if peer.gone and peer not in lost and (peer.culprit < 0 or peer.crash or not lost):
        lost.append(peer)
    lost.sort(key=lambda member: member is not peer)
    if lost:
        head = f"{_fates_of(lost)}, while others{where} needed {'it' if len(lost) == 1 else 'them'}."
        advice = (
            _TO_SURVIVE if lost[0].failed else f"{_SAME_ORDER}\nLook for a loop that it left early, or a missing send."
        )
    elif origin.cause is Cause.LOST:
        head = f"rank {rank} lost its connection to rank {peer.rank} on host {peer.host}."
        advice = "That rank still runs. Check the network and any firewall between the hosts."
    else:
        deed = "called shrink() on" if peer.rank in book.shrinking else "closed"
        head = f"rank {peer.rank} {deed} a group while others{where} needed it."
        advice = "A rank may give a group up only after its part in all of the group's calls."
    ranks = [member.rank for member in lost or [peer]]
    rows = [(each, row) for each, row in calls.items() if each not in ranks]
    for each in ranks:
        if last := book.call(each, book.calls_of(each)):
            rows.append((each, (last.site, f"{last.text} was its last known collective")))
    return _report("PeerLostError", [head, *table(rows), origin.detail, advice], ranks, book.group, ranks[0])


def too_few(group: int, failed: list[Member], min_ranks: int) -> Report:
    lines = [
        f"{_fates_of(failed)}, and shrink() cannot go on, because the job needs {min_ranks} ranks.",
        "To let it go on with fewer, give --min-ranks a smaller number.",
    ]
    culprit = max(failed, key=lambda member: (member.culprit < 0, member.ended)).rank
    return _report("PeerLostError", lines, [member.rank for member in failed], group, culprit)


def _fates_of(members: list[Member]) -> str:
    fates = {member.rank: _fate_of(member) for member in members}
    return ", and ".join(f"{name_ranks(side)} {_plural(fates[side[0]], len(side))}" for side in sorted(by_value(fates)))


def _plural(text: str, count: int) -> str:
    return text if count == 1 else text.replace("was ", "were ", 1).replace("has ", "have ", 1)


def _fate_of(member: Member) -> str:
    if member.host_lost:
        return f"became unreachable with host {member.host}"
    if member.crash:
        return f"raised {member.crash}"
    if member.dying:
        return f"ended with a {member.dying.text.partition(':')[0]}"
    if member.returncode is not None:
        return fate(member.returncode)
    return "has exited" if member.left else f"on host {member.host} was killed or became unreachable"


def unaided(
    rank: int,
    failure: Failure,
    calls: Mapping[int, Row] | None = None,
    rows: Collection[tuple[int, Row]] = (),
    late: Collection[int] = (),
) -> Report:
    """What a failure shows by itself, which is all that a rank has if the coordinator is silent."""
    peers = list(late) or [peer for peer in [failure.peer] if peer >= 0]
    peer, where = name_ranks(peers) if peers else "any other rank", in_group(failure.group, failure.members)
    shown = table(rows or (calls or {rank: (failure.site, failure.text)}).items())
    match failure.cause:
        case Cause.MISMATCH:
            head = f"rank {rank} disagrees with {peer} on collective #{failure.number}{where}."
            return _report("MismatchError", [head, *shown, _SAME_ORDER], [rank, *peers], failure.group)
        case Cause.UNFIT:
            head = f"the out of rank {rank} does not fit what {peer} sent in collective #{failure.number}{where}."
            lines = [head, *shown, failure.detail, "Give out the shape and dtype of the result, or leave it out."]
            return _report("MismatchError", lines, [rank, *peers], failure.group)
        case Cause.TIMEOUT:
            head = f"rank {rank} waited for {peer}{where} beyond the limit of {failure.detail.removesuffix(' s')} s."
            lines = [head, *shown, "If that is only slow, give init() a larger timeout, or none."]
            return _report("JobTimeoutError", lines, peers, failure.group)
        case Cause.LOCAL:
            head = f"rank {rank} gave up{where} after {failure.detail}."
            return _report("PeerLostError", [head, *shown, "Call shrink() to go on."], [rank], failure.group, rank)
    head = f"rank {rank} lost {peer}{where}, which {'has ended' if failure.cause is Cause.LOST else 'gave up'}."
    return _report("PeerLostError", [head, *shown, failure.detail], peers, failure.group, failure.peer)


def coordinator_lost(job: Job, host: str) -> Report:
    if not host:
        lines = [
            f"rank {job.rank} cannot reach its coordinator at {job.coordinator}.",
            "Its job may have ended, a firewall may block the port, or the coordinator may hold another secret.",
        ]
    else:
        lines = [
            f"rank {job.rank} lost the coordinator on host {host} ({job.coordinator}).",
            "It was killed, or its host became unreachable. A job cannot go on without it: start the job again.",
        ]
    return _report("PeerLostError", lines, [0], RENDEZVOUS)


def lost_before_meeting(member: Member) -> Report:
    lines = [
        f"rank {member.rank} {_fate_of(member)} before all ranks had met in init().",
        "Every rank of a job must call init()." * (not member.failed),
    ]
    return _report("PeerLostError", lines, [member.rank], RENDEZVOUS, member.rank)


def never_arrived(missing: Collection[int], seconds: float) -> Report:
    lines = [
        f"{name_ranks(missing)} did not reach init() within {seconds:g} s.",
        "Check that every node was started and can reach this one. If ranks are only slow to start, raise",
        "--rendezvous-timeout, or the timeout of init().",
    ]
    return _report("JobTimeoutError", lines, missing, RENDEZVOUS)


def slow_to_arrive(missing: Collection[int], seconds: float) -> str:
    return f"collectives: for {seconds:g} s the other ranks have waited in init() for {name_ranks(missing)}."


def deadlock(waits: Mapping[int, list[Wait]]) -> Report:
    every = [wait for its_waits in waits.values() for wait in its_waits]
    head = f"{agree(waits, 'waits for itself', 'wait for each other')}, so none of these calls can ever return."
    places = in_groups({wait.group: wait.members for wait in every})
    rows = [(rank, _waiting(wait, places[wait.group])) for rank in sorted(waits) for wait in waits[rank]]
    if len(places) > 1:
        advice = (
            "They wait on different groups. Make each call on the same group, and in the same order, on every rank."
        )
    elif any(wait.number for wait in every):
        advice = "A rank cannot send while it waits in a collective. Put the calls in the same order on every rank."
    else:
        advice = "No matching message was sent. Check sources and tags, send before you receive, or use sendrecv()."
    return _report("DeadlockError", [head, *table(rows), advice], waits, every[0].group)


def stall(waits: Mapping[int, list[Wait]], roster: Roster) -> str:
    seconds = max((wait.seconds for its_waits in waits.values() for wait in its_waits), default=0)
    head = (
        f"collectives: {agree([r for r in waits if waits[r]], 'has', 'have')} been waiting for up to {seconds:.0f} s."
    )
    return "\n".join([f"{head} The job goes on.", *_overview(waits, roster)])


def stacks(waits: Mapping[int, list[Wait]], roster: Roster) -> str:
    lines = ["collectives: what each rank is doing. The job goes on.", *_overview(waits, roster)]
    ranks_by_stack: dict[tuple[str, str], list[int]] = {}
    for member in roster:
        for thread in member.state.threads if member.state and member.connected and member.rank in waits else ():
            ranks_by_stack.setdefault((thread.name, thread.stack.rstrip()), []).append(member.rank)
    for (name, stack), ranks in ranks_by_stack.items():
        lines += [f"Stack of {name_ranks(ranks)}, thread {name} (most recent call last):", stack]
    if silent := [member.rank for member in roster if member.rank not in waits]:
        lines.append(f"Stack of {name_ranks(silent)}, printed by a signal handler as soon as that can run:")
    return "\n".join(lines)


def _overview(waits: Mapping[int, list[Wait]], roster: Roster) -> list[str]:
    """`waits` has an entry for every rank but those that do not answer."""
    return table((m.rank, row) for m in roster for row in _doing(m, 0, waits.get(m.rank), silent=m.rank not in waits))


def _doing(member: Member, query: int, waits: list[Wait] | None = None, silent: bool = False) -> list[Row]:
    if member.gone:
        return [("", _fate_of(member))]
    if member.peer is None:
        return [("", "has not called init()")]
    if silent or not member.answered(query) or member.state is None:
        return [("", "does not answer: it holds the GIL, or is stopped")]
    waits = member.waits if waits is None else waits
    threads, waiting = member.state.threads, {wait.thread for wait in waits}
    rows = [_waiting(wait, in_group(wait.group, wait.members)) for wait in waits]
    for thread in threads:
        if not (thread.in_library and thread.ident in waiting):
            subject = f"thread {thread.name} " * (len(threads) > 1)
            rows.append((thread.site, f"{subject}is {'in a call' if thread.in_library else 'outside the library'}"))
    return rows


def _waiting(wait: Wait, place: str) -> Row:
    number = f", collective #{wait.number}" * (wait.number > 0)
    whom = name_ranks(wait.on) if wait.on else "a message"
    return wait.site, f"{wait.text}{number}{place}{',' * bool(number)} waits for {whom}"


def _report(kind: str, lines: list[str], ranks: Collection[int], case: int, culprit: int = -1) -> Report:
    return Report(kind, "\n".join(filter(None, lines)), tuple(sorted(set(ranks))), case, culprit)
