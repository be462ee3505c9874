"""The Python process that started us through `collectives.run`, if one did. It raises the verdict as an exception."""

import json
import os
import signal

from .._agent.processes import signal_on_parents_death


def adopt_caller() -> str | None:
    """Tie our life to the caller's, and return the file in which it expects the verdict."""
    process, _, path = os.environ.pop("COLLECTIVES_CALLER", "").partition(":")
    if not path:
        return None
    signal_on_parents_death(signal.SIGKILL)
    if os.getppid() != int(process):
        raise SystemExit(1)
    return path


def hand_over(path: str, text: str, cause: int | None) -> None:
    with open(path, "w") as file:
        json.dump({"text": text, "cause": cause}, file)
