"""Private functions of mpi4py's that its own `util` package calls."""

import itertools
import threading
from typing import Any

from ..handles.base import unwrap, wrap
from .communicators import Comm, Intercomm, Intracomm
from .state import LARGEST_TAG


def _comm_lock_table(comm: Comm) -> dict[Any, Any]:
    return unwrap(comm, Comm).cache.setdefault("locks", {})  # type: ignore[no-any-return]


def _comm_lock(comm: Comm, key: Any = None) -> Any:
    return _comm_lock_table(comm).setdefault(key, threading.Lock())


def _commctx_intra(comm: Comm) -> tuple[Intracomm, int]:
    """A hidden duplicate, and a new tag on it."""
    state = unwrap(comm, Comm)
    with _comm_lock(comm, "duplicate"):
        if "duplicate" not in state.cache:
            state.cache["duplicate"] = state.derive_hidden("duplicate"), itertools.count()
    duplicate, tags = state.cache["duplicate"]
    return wrap(Intracomm, duplicate), next(tags) % LARGEST_TAG


def _commctx_inter(comm: Comm) -> tuple[Intercomm, int, Intracomm, bool]:
    """As `_commctx_intra`, and also an intracommunicator of this side, and whether this side comes first."""
    state, (duplicate, tag) = unwrap(comm, Comm), _commctx_intra(comm)
    with _comm_lock(comm, "duplicate"):
        if "side" not in state.cache:
            state.cache["side"] = state.derive_hidden("side", state.local)
    return wrap(Intercomm, unwrap(duplicate)), tag, wrap(Intracomm, state.cache["side"]), state.local.start == 0
