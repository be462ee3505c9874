"""What `init` returns in a worker of multiprocessing, which imports the rank's script but is no rank itself."""

import json
import os
import sys
from typing import Any, NoReturn

from .._control.bootstrap.discovery import place_taken_by
from .group import Group

_PLACE = "COLLECTIVES_PLACE"
_FACTS = ("rank", "size", "local_rank", "local_size", "transport", "role")


class WorkersView(Group):
    """Knows the place of its rank, and refuses to communicate."""

    def __init__(self, facts: dict[str, Any], everyone: dict[str, Any] | None = None) -> None:
        vars(self).update(facts, ranks=tuple(range(facts["size"])))
        self.everyone = WorkersView(everyone) if everyone and everyone != facts else self

    def _refuse(self) -> NoReturn:
        raise RuntimeError(
            f"this process is a worker that rank {self.rank} started with multiprocessing, and only the rank itself "
            "can communicate. A worker imports the script, so put such calls under `if __name__ == '__main__':`."
        )

    _membership = _context = property(_refuse)

    def close(self) -> None:
        """It holds nothing."""


def tell_workers(world: Group) -> None:
    os.environ[_PLACE] = json.dumps([{name: getattr(g, name) for name in _FACTS} for g in (world, world.everyone)])


def view_of_worker() -> Group | None:
    """None unless this process is such a worker."""
    processes = sys.modules.get("multiprocessing.process")
    if not (processes and _PLACE in os.environ and place_taken_by()):
        return None
    # While it imports the main module, a worker does not know its parent yet.
    is_worker = processes.parent_process() or getattr(processes.current_process(), "_inheriting", False)
    return WorkersView(*json.loads(os.environ[_PLACE])) if is_worker else None
