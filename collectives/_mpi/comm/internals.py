"""Private functions of mpi4py's that its own `util` package calls."""

import itertools
import threading
from typing import Any

from ..objects.handles import unwrap, wrap
from .communicators import Comm, Intercomm, Intracomm
from .state import LARGEST_TAG


def _comm_lock_table(comm: Comm) -> dict[Any, Any]:
    return unwrap(comm, Comm).private.setdefault("locks", {})  # type: ignore[no-any-return]


def _comm_lock(comm: Comm, key: Any = None) -> Any:
    return _comm_lock_table(comm).setdefault(key, threading.Lock())


def _commctx_intra(comm: Comm) -> tuple[Intracomm, int]:
    """A hidden duplicate, and a new tag on it."""
    state = unwrap(comm, Comm)
    with _comm_lock(comm, "duplicate"):
        if "duplicate" not in state.private:
            state.private["duplicate"] = state.helper("duplicate"), itertools.count()
    duplicate, tags = state.private["duplicate"]
    return wrap(Intracomm, duplicate), next(tags) % LARGEST_TAG


def _commctx_inter(comm: Comm) -> tuple[Intercomm, int, Intracomm, bool]:
    """Also a communicator of this side, and whether this is the side that comes first."""
    state, (duplicate, tag) = unwrap(comm, Comm), _commctx_intra(comm)
    with _comm_lock(comm, "duplicate"):
        if "side" not in state.private:
            state.private["side"] = state.helper("side", state.local)
    return wrap(Intercomm, unwrap(duplicate)), tag, wrap(Intracomm, state.private["side"]), state.local.start == 0
