"""How an attempt ends: its exit status, and all that the launcher prints about it. This does no I/O."""

import signal
from collections.abc import Collection, Sequence
from typing import NamedTuple

from collectives._control.coordinator.state_machine import Blame
from collectives._control.wording import name_ranks


class Verdict(NamedTuple):
    status: int
    text: str = ""
    cause: int | None = None  # the rank whose own error is to come last
    crashed: bool = False  # a signal ended that rank


class RankFailed(NamedTuple):
    rank: int
    returncode: int
    fate: str  # "rank 2 was killed by SIGKILL"
    report: str = ""  # the error between ranks that it died of, which then says all


class HostLost(NamedTuple):
    fate: str


class Aborted(NamedTuple):
    status: int


class TooFewLeft(NamedTuple):
    fate: str  # of the latest to go
    left: int
    needed: int


JobFailure = RankFailed | HostLost | Aborted
Remark = Blame | TooFewLeft  # what is printed before the failure itself


def of_failure(failure: JobFailure, remarks: Sequence[Remark]) -> Verdict:
    match failure:
        case Aborted(status):
            verdict = Verdict(status)
        case HostLost(fate):
            raised = any(isinstance(remark, Blame) and remark.kind == "PeerLostError" for remark in remarks)
            verdict = Verdict(1, f"{'collectives' if raised else 'PeerLostError'}: {fate}.")
        case RankFailed(rank, code, fate, report):
            status = 128 - code if code < 0 else code or 1
            verdict = Verdict(status, report) if report else Verdict(status, f"collectives: {fate}.", rank, code < 0)
    return verdict._replace(text="\n".join([*map(_text_of, remarks), verdict.text]))


def of_signal(number: int) -> Verdict | None:
    """None for a signal after which the ranks' own ends decide."""
    if number == signal.SIGINT:
        return Verdict(128 + number, "collectives: the job was interrupted.")
    return Verdict(128 + number) if number == signal.SIGPIPE else None


def of_finish(unnoticed: str, lost: Collection[int]) -> Verdict:
    """No rank has failed the job, but an error may have shown only at their exits."""
    if unnoticed:
        return Verdict(1, unnoticed)
    return Verdict(0, f"collectives: the job finished without {name_ranks(lost)}." if lost else "")


def going_on(fate: str, left: int, size: int) -> str:
    return f"collectives: {fate}. The job goes on with {left} of its {size} ranks."


def _text_of(remark: Remark) -> str:
    if isinstance(remark, Blame):
        return remark.report
    return f"collectives: {remark.fate}, which leaves {remark.left}, and --min-ranks is {remark.needed}."
