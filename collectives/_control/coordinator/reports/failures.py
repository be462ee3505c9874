"""Reports on ranks that are lost or late."""

from collections.abc import Collection

from ...job import Job
from ...protocol.messages import RENDEZVOUS, Report, Shrink
from ...protocol.records import Cause, Failure
from ...wording import Row, in_group, name_ranks, table
from ..group_logs import GroupLog
from ..roster import Member, Roster
from .parts import SAME_ORDER, compose, doing, fate_of, fates_of

_TO_SURVIVE = "To go on without a lost rank, run with --min-ranks, catch this error and call shrink()."


def failure(log: GroupLog, rank: int, origin: Failure, roster: Roster) -> Report:
    """For a group whose first failure was `origin`, on `rank`."""
    calls = {each: row for each in sorted(log.members) if (row := _call_of(log, roster[each], origin.number))}
    if origin.cause is Cause.TIMEOUT:
        return _timeout(log, rank, origin, calls, roster)
    if origin.cause in (Cause.LOST, Cause.PEER_REVOKED) and origin.peer >= 0:
        return _lost(log, rank, origin, calls, roster)
    return unaided(rank, origin, calls.items())


def _call_of(log: GroupLog, member: Member, number: int) -> Row | None:
    """The call in which it failed, or waits, or else its side of collective `number`."""
    waits = (wait for wait in member.waits if wait.group == log.group)
    call = log.failures.get(member.rank) or next(waits, None) or log.call(member.rank, number)
    return (call.site, call.text) if call else None


def _timeout(log: GroupLog, rank: int, origin: Failure, calls: dict[int, Row], roster: Roster) -> Report:
    if origin.number:
        late = [each for each in log.members if each not in calls and log.calls_of(each) < origin.number]
    else:
        late = [each for each in log.members if each != rank and origin.peer == -1]
    late = late or [peer for peer in [origin.peer] if peer >= 0]
    rows = [*calls.items(), *((r, row) for r in late if r not in calls for row in doing(roster[r], log.query))]
    return unaided(rank, origin, rows, late)


def _lost(log: GroupLog, rank: int, origin: Failure, calls: dict[int, Row], roster: Roster) -> Report:
    peer, where = roster[origin.peer], in_group(log.group, log.members)
    # Leave out the ranks that ended only because they had lost another.
    lost = [each for each in (roster[r] for r in log.members) if each.gone and each.failed and each.culprit < 0]
    if peer.culprit >= 0 and not peer.crash and roster[peer.culprit].failed and roster[peer.culprit] not in lost:
        lost.append(roster[peer.culprit])
    if peer.going and peer not in lost and (peer.culprit < 0 or peer.crash or not lost):
        lost.append(peer)
    lost.sort(key=lambda member: member is not peer)
    ranks = [member.rank for member in lost or [peer]]
    rows = [(each, row) for each, row in calls.items() if each not in ranks]
    for each in ranks:
        if last := log.call(each, log.calls_of(each)):
            rows.append((each, (last.site, f"{last.text} was its last known collective")))
    if lost:
        return missed(lost, where, rows, log.group, origin.detail)
    if origin.cause is Cause.LOST:
        head = f"rank {rank} lost its connection to rank {peer.rank} on host {peer.host}."
        sign = (
            "That rank still runs" if peer.answered(log.query) else "That rank does not answer the coordinator either"
        )
        advice = f"{sign}. Check the host, the network, and any firewall."
    else:
        deed = "called shrink() on" if peer.rank in log.shrinking else "closed"
        head = f"rank {peer.rank} {deed} a group while others{where} needed it."
        advice = "A rank may close a group only after its part in all of the group's calls."
        advice += "\nA group is closed too if the program keeps no reference to it." * (deed == "closed")
    return compose("PeerLostError", [head, *table(rows), origin.detail, advice], ranks, log.group, peer.rank)


def missed(lost: list[Member], where: str, rows: list[tuple[int, Row]], group: int, detail: str = "") -> Report:
    head = f"{fates_of(lost)}, while others{where} needed {'it' if len(lost) == 1 else 'them'}."
    advice = _TO_SURVIVE if lost[0].failed else f"{SAME_ORDER}\nLook for a loop that it left early, or a missing send."
    ranks = [member.rank for member in lost]
    return compose("PeerLostError", [head, *table(rows), detail, advice], ranks, group, ranks[0])


def unaided(rank: int, failure: Failure, rows: Collection[tuple[int, Row]] = (), late: Collection[int] = ()) -> Report:
    """What a failure shows by itself, which is all that a rank has if the coordinator is silent."""
    peers = list(late) or [peer for peer in [failure.peer] if peer >= 0]
    peer, where = name_ranks(peers) if peers else "any other rank", in_group(failure.group, failure.members)
    shown = table(rows or [(rank, (failure.site, failure.text))])
    match failure.cause:
        case Cause.MISMATCH:
            head = f"rank {rank} disagrees with {peer} on collective #{failure.number}{where}."
            return compose("MismatchError", [head, *shown, SAME_ORDER], [rank, *peers], failure.group)
        case Cause.BUFFER_MISMATCH:
            head = f"the out of rank {rank} does not fit what {peer} sent in collective #{failure.number}{where}."
            lines = [head, *shown, failure.detail, "Pass an out of the result's shape and dtype, or pass none."]
            return compose("MismatchError", lines, [rank, *peers], failure.group)
        case Cause.TIMEOUT:
            head = f"rank {rank} waited for {peer}{where} beyond the limit of {failure.detail} s."
            lines = [
                head,
                *shown,
                "If that is only slow, raise the group's timeout, or that of init().",
            ]
            return compose("JobTimeoutError", lines, peers, failure.group)
        case Cause.LOCAL:
            head = f"rank {rank} revoked the group{where} after {failure.detail}."
            return compose("PeerLostError", [head, *shown, "Call shrink() to go on."], [rank], failure.group, rank)
    fate = "has ended" if failure.cause is Cause.LOST else "revoked the group"
    head = f"rank {rank} lost {peer}{where}, which {fate}."
    return compose("PeerLostError", [head, *shown, failure.detail], peers, failure.group, failure.peer)


def too_few(group: int, failed: list[Member], min_ranks: int) -> Report:
    lines = [
        f"{fates_of(failed)}, and shrink() cannot go on, because the job needs {min_ranks} ranks.",
        "To let it go on with fewer, give --min-ranks a smaller number.",
    ]
    culprit = max(failed, key=lambda member: (member.culprit < 0, member.ended)).rank
    return compose("PeerLostError", lines, [member.rank for member in failed], group, culprit)


def slow_to_shrink(rank: int, call: Shrink, late: Collection[int]) -> Report:
    lines = [
        f"rank {rank} waited in shrink() for {name_ranks(late)} beyond the limit of {call.patience:g} s.",
        "Every member that is alive must call shrink(). You may call it again.",
    ]
    return compose("JobTimeoutError", lines, late, call.group)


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
    return compose("PeerLostError", lines, [0], RENDEZVOUS)


def lost_before_meeting(member: Member) -> Report:
    lines = [
        f"rank {member.rank} {fate_of(member)} before all ranks had met in init().",
        "Every rank of a job must call init()." * (not member.failed),
    ]
    return compose("PeerLostError", lines, [member.rank], RENDEZVOUS, member.rank)


def never_arrived(missing: Collection[int], seconds: float) -> Report:
    lines = [
        f"{name_ranks(missing)} did not reach init() within {seconds:g} s.",
        "Check that every node was started and can reach this one. If ranks are only slow to start, raise",
        "--rendezvous-timeout, or the timeout of init().",
    ]
    return compose("JobTimeoutError", lines, missing, RENDEZVOUS)
