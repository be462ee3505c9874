"""The state of a communicator: one of our groups, with MPI's ranks, names and attributes."""

import copy
import pickle
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.group import Group, allow_dropping, context_of
from ..constants import ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT, UNDEFINED
from ..data.definitions import integer
from ..errors import ERR_GROUP, ERR_RANK, ERR_ROOT, ERR_TAG, ERR_TRUNCATE
from ..handles.errhandlers import HandlesErrors
from ..joining import world
from ..requests.status import Status, set_status
from .intercomm_context import IntercommContext

LARGEST_TAG = 2**31 - 1
_PERSISTENT_DUPLICATES = 16
_PERSISTENT_NUMBERS = 4096  # a number goes into the call's name, and the engine keeps every name for ever

ARGUMENT_ERRORS = (TypeError, ValueError, BufferError, AttributeError, OverflowError)
"""What a short path catches, before it sends anything, if its arguments are unusual or wrong or its handle is null.
The general path then either makes the call or says what is wrong.
"""

# Under MPI, no rank exits before all have finished. So these sends must succeed even if the receiver has exited.
_EAGER_SENDS = frozenset(
    name
    for send in ("Send", "Bsend", "Rsend")
    for name in (send, f"I{send.lower()}", f"{send}_init", send.lower(), f"i{send.lower()}")
)

_freed: list[tuple["weakref.ref[Communicator]", list[Group], list[Any]]] = []
_closing, _joining = threading.RLock(), threading.Lock()


class Communicator(HandlesErrors):
    passes_on_errhandler = False
    """In MPI a new communicator inherits its error handler. In mpi4py it does only if `rc.errors` is "default"."""

    def __init__(self, group: Group, local: range | None = None) -> None:
        """For an intercommunicator, `group` has both sides, and `local` is the part of it on this side."""
        self.group, self.groups = group, [group]
        allow_dropping(group, _EAGER_SENDS)
        self.inter = local is not None
        self.group_context: Any = context_of(group)
        self.context: Any = self.group_context
        """Takes the ranks that a program names. It differs from `group_context` only on an intercommunicator."""
        self.members = self.remote = group.ranks
        self.rank = group.rank
        self.remote_start = 0
        """The rank in `group` of the peer that a program calls 0."""
        if local is not None:
            remote = range(local.stop, group.size) if local.start == 0 else range(local.start)
            self.members, self.remote = group.ranks[local.start : local.stop], group.ranks[remote.start : remote.stop]
            self.rank, self.remote_start = group.rank - local.start, remote.start
            self.context = IntercommContext(self.group_context, group.size, remote)
        self.local = local
        self._unfinished: list[Any] = []
        self.size, self.remote_size = len(self.members), len(self.remote)
        self.name = ""
        self.hints: dict[str, str] = {}
        self.attributes: dict[int, Any] = {}
        self.topology: Any = None
        self.persistent_collectives = 0
        self.cache: dict[str, Any] = {}
        """What other modules make on first use and keep with the communicator, such as hidden duplicates."""

    # New communicators.

    def derive(self, name: str, ranks: Sequence[int] | None = None, local: range | None = None) -> "Communicator":
        """A new communicator of these ranks of `group`, or by default a duplicate. It sends nothing."""
        if ranks is None:
            ranks, local = range(self.group.size), self.local
        made = Communicator(self.group.subgroup(ranks, name=name), local)
        if self.passes_on_errhandler:
            made.errhandler = self.errhandler
        return made

    def split(self, name: str, color: int, key: int) -> "Communicator | None":
        """The ranks that pass this `color`, in the order of their keys. It is a collective."""
        color, key = integer(color), integer(key)
        choices = np.empty((self.group.size, 2), np.int64)
        self.group_context.run_bytes(name, "all_gather", np.array((color, key), np.int64), choices, None, "", 0, False)
        if color == UNDEFINED:
            return None
        keyed = sorted((key, rank) for rank, (theirs, key) in enumerate(choices.tolist()) if theirs == color)
        ranks, local = [rank for _, rank in keyed], self.local
        if local is None:
            return self.derive(name, ranks)
        ours, theirs = [rank for rank in ranks if rank in local], [rank for rank in ranks if rank not in local]
        return self.intercomm_between(name, ours, theirs) if theirs else None

    def intercomm_between(self, name: str, ours: Sequence[int], theirs: Sequence[int]) -> "Communicator":
        """An intercommunicator of two sets of ranks of `group`. The side with the lower first rank comes first."""
        if not theirs or set(ours) & set(theirs):
            raise self.error(ERR_GROUP, f"the two groups must be disjoint, but are the world ranks {ours} and {theirs}")
        if ours[0] < theirs[0]:
            return self.derive(name, [*ours, *theirs], range(len(ours)))
        return self.derive(name, [*theirs, *ours], range(len(theirs), len(theirs) + len(ours)))

    def derive_hidden(self, name: str, ranks: Sequence[int] | None = None) -> "Communicator":
        """A new communicator that the program does not see, and that is closed with this one."""
        made = self.derive(name, ranks)
        self.groups.append(made.group)
        return made

    def for_next_persistent(self) -> tuple["Communicator", int]:
        """The communicator on which the next persistent collective runs, and that collective's number.

        Persistent collectives match in the order in which they were made, but ranks may start them in any order. So
        they are dealt in turn to some hidden duplicates. If two share a duplicate and are started in different orders,
        the numbers in their names make that a reported mismatch.
        """
        key = f"persistent {self.persistent_collectives % _PERSISTENT_DUPLICATES}"
        if key not in self.cache:
            self.cache[key] = self.derive_hidden(key)
        duplicate = copy.copy(self)
        vars(duplicate).update(context=self.cache[key].context, error=self.error)
        return duplicate, self.persistent_collectives % _PERSISTENT_NUMBERS

    # Collectives that the layer itself needs.

    def barrier(self, name: str, async_op: bool = False) -> Any:
        """A barrier, which also checks that every rank is in the call `name`."""
        return self.context.run_bytes(name, "barrier", None, None, None, "", 0, async_op)

    def allgather_values(self, name: str, value: Any) -> list[Any]:
        """Every rank's value, also from both sides of an intercommunicator. It does not use the program's pickler."""
        blocks = self.group_context.run_byte_blocks(name, "all_gather", [pickle.dumps(value)], None, 0, False)
        return [*map(pickle.loads, blocks)]

    def disagreement(self, name: str, arguments: Any) -> str | None:
        """Compare arguments that must be the same on all ranks. If they are not, return a message that says so."""
        for rank, theirs in enumerate(self.allgather_values(name, arguments)):
            if theirs != arguments:
                return f"rank {rank} calls {name} with {theirs}, but rank {self.rank} with {arguments}"
        return None

    # Freeing.

    def stay_open_for(self, operation: Any) -> Any:
        """Put off closing the group until this operation is done, even if the program drops its request."""
        with _closing:
            if len(self._unfinished).bit_count() == 1:  # at each doubling, so that the work stays linear
                self._unfinished[:] = [earlier for earlier in self._unfinished if not earlier.done()]
            self._unfinished.append(operation)
        return operation

    def free(self) -> None:
        """Let the group be closed by a later `close_freed`, once no request or second handle refers to it."""
        with _closing:
            _freed.append((weakref.ref(self), self.groups, self._unfinished))

    # Arguments and results.

    def envelope(self, rank: Any, tag: Any, receiving: bool) -> tuple[int, int] | None:
        """Check a peer and a tag, and return them as integers, or None for PROC_NULL."""
        rank, tag = integer(rank), integer(tag)
        if not (0 <= rank < self.remote_size or rank == PROC_NULL or (receiving and rank == ANY_SOURCE)):
            which = "source" if receiving else "dest"
            raise self.error(ERR_RANK, f"{which} is {rank}, but the ranks are 0 to {self.remote_size - 1}")
        if not (0 <= tag <= LARGEST_TAG or (receiving and tag == ANY_TAG)):
            raise self.error(ERR_TAG, f"tag is {tag}, but tags are 0 to {LARGEST_TAG}")
        return None if rank == PROC_NULL else (rank, tag)

    def was_plain(self, rank: Any, tag: Any, receiving: bool) -> bool:
        """Whether the engine takes this peer and tag as they are. If so, a short path's error has another cause."""
        taken = (type(each) is int or (isinstance(each, np.integer) and each >= 0) for each in (rank, tag))
        return self.envelope(rank, tag, receiving) is not None and all(taken)

    def roles(self, root: Any) -> tuple[int, bool, bool]:
        """Check a root. Returns it as an integer, whether this rank is the root, and whether it has a block."""
        root = integer(root)
        if 0 <= root < self.remote_size:
            return root, not self.inter and root == self.rank, True
        if self.inter and root in (ROOT, PROC_NULL):
            return root, root == ROOT, False
        raise self.error(ERR_ROOT, f"root is {root}, but the ranks are 0 to {self.remote_size - 1}")

    def complete_receive(self, result: Any, capacity: int, status: Status | None) -> None:
        """Fill in the status of a receive into `capacity` bytes, and raise if the message was truncated."""
        source, tag, nbytes, _ = result
        if status is not None:
            set_status(status, source - self.remote_start, tag, nbytes if nbytes <= capacity else capacity)
        if nbytes > capacity:
            message = f"the message from rank {source - self.remote_start} with tag {tag}"
            raise self.error(ERR_TRUNCATE, f"{message} has {nbytes} bytes, but the buffer takes {capacity}")


def close_freed() -> None:
    """Close the groups of the freed communicators that nothing uses any more."""
    with _closing:
        unused = [entry for entry in _freed if entry[0]() is None and all(each.done() for each in entry[2])]
        for entry in unused:
            _freed.remove(entry)
    for _, groups, _ in unused:
        for group in groups:
            group.close()


class Unjoined(Communicator):
    """COMM_WORLD or COMM_SELF before its first use, which turns it into a plain `Communicator`."""

    def __init__(self, name: str, alone: bool) -> None:
        self.name, self.inter, self.topology, self._alone = name, False, None, alone

    def join(self) -> None:
        name, everyone = self.name, world()
        # A group of its own keeps its messages apart from those on the group that `collectives.init()` returns.
        group = everyone.subgroup([everyone.rank] if self._alone else range(everyone.size), name=f"MPI {self._alone}")
        Communicator.__init__(self, group)
        self.name, self.__class__ = name, Communicator  # type: ignore[assignment]

    def __getattr__(self, attribute: str) -> Any:
        with _joining:
            if isinstance(self, Unjoined):
                self.join()
        return getattr(self, attribute)
