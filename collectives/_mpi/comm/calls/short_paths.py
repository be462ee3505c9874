"""Short paths for the commonest calls, on plain arrays of numbers whose lengths fit exactly.

Each makes the same call in the engine as the general path does, so ranks may differ in the path that they take. All
other arguments, and all wrong ones, fall through to the general path. Those for messages and for collectives of equal
blocks are in C (_engine/native/python/mpi_calls.c), and the tables here say which calls take them.
"""

from typing import Any

from numpy import ndarray

from ...._core.entry.forwarding import arguments_of, install_mpi, stand_in
from ...constants import IN_PLACE
from ...data.buffer_specs import as_array, as_blocks
from ...data.ops import Op
from ...requests.request import Request
from ..state import ARGUMENT_ERRORS
from .collectives import CollectiveCalls
from .collectives import IntraCollectiveCalls as General
from .point_to_point import PointToPointCalls

# By call: the engine's kind of collective, and whether the send and the receive buffer have a block for each rank.
_COLLECTIVES = {
    "Barrier": ("barrier", False, False),
    "Bcast": ("broadcast", False, False),
    "Gather": ("gather", False, True),
    "Scatter": ("scatter", True, False),
    "Allgather": ("all_gather", False, True),
    "Alltoall": ("all_to_all", True, True),
    "Reduce": ("reduce", False, False),
    "Allreduce": ("all_reduce", False, False),
    "Scan": ("scan", False, False),
    "Exscan": ("exclusive scan", False, False),
    "Reduce_scatter_block": ("reduce_scatter", True, False),
}

# By call: its short path, and the constants that follow its own arguments there.
_MESSAGES: dict[str, tuple[Any, ...]] = {
    "Send": ("MPI send", False),
    "Isend": ("MPI send", True),
    "Recv": ("MPI recv", False),
    "Irecv": ("MPI recv", None, True),
    "Sendrecv": ("MPI sendrecv",),
}


def _shorten(owner: type, name: str, path: str, *arguments: Any) -> None:
    setattr(owner, name, stand_in(getattr(owner, name), "_state", path, (name, *arguments)))


def _install() -> None:
    install_mpi(as_array, IN_PLACE, ARGUMENT_ERRORS, Op, Request)
    for name, (path, *constants) in _MESSAGES.items():
        _shorten(PointToPointCalls, name, path, *arguments_of(getattr(PointToPointCalls, name)).values(), *constants)
    for name, (kind, *has_blocks) in _COLLECTIVES.items():
        owner = CollectiveCalls if hasattr(CollectiveCalls, name) else General
        given = arguments_of(getattr(owner, name))
        buffers = given.get("sendbuf", given.get("buf")), given.get("recvbuf", given.get("buf"))
        arguments = kind, *buffers, given.get("op"), given.get("root", 0), "op" in given, *has_blocks
        _shorten(owner, name, "MPI collective", *arguments, False)
        _shorten(owner, f"I{name.lower()}", "MPI collective", *arguments, True)
    CollectiveCalls.barrier = CollectiveCalls.Barrier


class ShortPaths(General):
    """The v-calls of an intracommunicator."""

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if (type(sendbuf) is ndarray or type(sendbuf := as_array(sendbuf)) is ndarray) and sendbuf.dtype.isnative:
            try:
                comm = self._state
                if (outs := as_blocks(recvbuf, comm.size) if root == comm.rank else []) is not None:
                    comm.context.run_byte_blocks("Gatherv", "gather", [sendbuf], outs, root, False)
                    return
            except ARGUMENT_ERRORS:
                pass
        General.Gatherv(self, sendbuf, recvbuf, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if (type(recvbuf) is ndarray or type(recvbuf := as_array(recvbuf)) is ndarray) and recvbuf.dtype.isnative:
            try:
                comm = self._state
                if (xs := as_blocks(sendbuf, comm.size) if root == comm.rank else []) is not None:
                    comm.context.run_byte_blocks("Scatterv", "scatter", xs or None, [recvbuf], root, False)
                    return
            except ARGUMENT_ERRORS:
                pass
        General.Scatterv(self, sendbuf, recvbuf, root)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        if (type(sendbuf) is ndarray or type(sendbuf := as_array(sendbuf)) is ndarray) and sendbuf.dtype.isnative:
            try:
                comm = self._state
                if outs := as_blocks(recvbuf, comm.size):
                    comm.context.run_byte_blocks("Allgatherv", "all_gather", [sendbuf], outs, 0, False)
                    return
            except ARGUMENT_ERRORS:
                pass
        General.Allgatherv(self, sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        try:
            comm = self._state
            if (xs := as_blocks(sendbuf, comm.size)) and (outs := as_blocks(recvbuf, comm.size)):
                comm.context.run_byte_blocks("Alltoallv", "all_to_all", xs, outs, 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Alltoallv(self, sendbuf, recvbuf)


_install()
for _name, _call in vars(ShortPaths).items():
    if not _name.startswith("_"):
        _call.__doc__ = getattr(General, _name).__doc__
