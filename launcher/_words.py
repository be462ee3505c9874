"""Pieces of the launcher's messages."""

import signal
from collections.abc import Iterable
from itertools import groupby


def name_ranks(ranks: Iterable[int], noun: str = "rank") -> str:
    """As in "rank 2" or "ranks 0, 1, 4-9"."""
    ordered = sorted(ranks)
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 4 else ", ".join(map(str, run)) for run in runs)
    return f"{noun}{'s' * (len(ordered) > 1)} {text}"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def fate(code: int) -> str:
    return f"was killed by {signal_name(-code)}" if code < 0 else f"exited with status {code}"
