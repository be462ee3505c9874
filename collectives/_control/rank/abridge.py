"""Cuts what a rank reports down to what fits a message. Only detail is lost, never what a check compares."""

from ..protocol.records import CallHistory, Wait

_MOST_RUNS = 1024  # over all the histories in a message
MOST_WAITS = 8  # of one thread
_LONGEST_TEXT = 400


def text(whole: str) -> str:
    half = _LONGEST_TEXT // 2
    return whole if len(whole) <= _LONGEST_TEXT else f"{whole[:half]} ... {whole[-half:]}"


def histories(whole: list[CallHistory], most_runs: int = _MOST_RUNS) -> list[CallHistory]:
    """Each keeps its count and digest, and its share of the latest runs."""
    return [_history(history, max(1, most_runs // len(whole))) for history in whole]


def _history(history: CallHistory, runs: int) -> CallHistory:
    if not history.recent:
        return history
    recent = [
        run._replace(text=text(run.text), terms={name: text(term) for name, term in run.terms.items()})
        if len(run.text) > _LONGEST_TEXT
        else run
        for run in history.recent[-runs:]
    ]
    return history._replace(recent=recent)


def waits(whole: list[Wait]) -> list[Wait]:
    """The first few of each thread, of which the last counts the rest. `Snapshot.needs` still covers them all."""
    by_thread: dict[int, list[Wait]] = {}
    for wait in whole:
        by_thread.setdefault(wait.thread, []).append(wait)
    kept = []
    for its in by_thread.values():
        kept += [wait._replace(text=text(wait.text), unlisted=0) for wait in its[:MOST_WAITS]]
        kept[-1] = kept[-1]._replace(unlisted=len(its[MOST_WAITS:]) + sum(wait.unlisted for wait in its))
    return kept
