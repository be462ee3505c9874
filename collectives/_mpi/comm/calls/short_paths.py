"""The commonest collectives of an intracommunicator, for plain arrays in native byte order whose lengths fit exactly.

Each passes its arrays straight to the engine, so the checks are written out rather than shared. It makes the same call
there as the general path does, so ranks may differ in the path that they take. All other arguments, and all wrong
ones, fall through to the general path.
"""

from typing import Any

from numpy import ndarray

from ...constants import IN_PLACE
from ...data.buffer_specs import as_array, as_blocks
from ...data.ops import SUM, Op, engine_op
from ...requests.request import Request, new_request
from ..state import ARGUMENT_ERRORS
from .collectives import IntraCollectiveCalls as General


class ShortPaths(General):
    def Bcast(self, buf: Any, root: int = 0) -> None:
        if (type(buf) is ndarray or type(buf := as_array(buf)) is ndarray) and buf.dtype.isnative:
            try:
                comm = self._state
                if root == comm.rank:
                    comm.context.run_bytes("Bcast", "broadcast", buf, None, None, "", root, False)
                else:
                    comm.context.run_bytes("Bcast", "broadcast", None, buf, None, "", root, False)
                return
            except ARGUMENT_ERRORS:
                pass
        General.Bcast(self, buf, root)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        try:
            comm, x = self._state, sendbuf if type(sendbuf) is ndarray else as_array(sendbuf)
            out: Any = (
                None if root != comm.rank else recvbuf if type(recvbuf) is ndarray else as_array(recvbuf, comm.size)
            )
            if (
                type(x) is ndarray
                and x.dtype.isnative
                and (root != comm.rank or (out.nbytes == x.nbytes * comm.size and out.dtype.isnative))
            ):
                comm.context.run_bytes("Gather", "gather", x, out, None, "", root, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Gather(self, sendbuf, recvbuf, root)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        try:
            comm, out = self._state, recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
            x: Any = (
                None if root != comm.rank else sendbuf if type(sendbuf) is ndarray else as_array(sendbuf, comm.size)
            )
            if (
                type(out) is ndarray
                and out.dtype.isnative
                and (root != comm.rank or (x.nbytes == out.nbytes * comm.size and x.dtype.isnative))
            ):
                comm.context.run_bytes("Scatter", "scatter", x, out, None, "", root, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Scatter(self, sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        try:
            comm, x = self._state, sendbuf if type(sendbuf) is ndarray else as_array(sendbuf)
            out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf, comm.size)
            if out.nbytes == x.nbytes * comm.size and x.dtype.isnative and out.dtype.isnative:
                comm.context.run_bytes("Allgather", "all_gather", x, out, None, "", 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Allgather(self, sendbuf, recvbuf)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        try:
            comm = self._state
            x = sendbuf if type(sendbuf) is ndarray else as_array(sendbuf, comm.size)
            out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf, comm.size)
            if out.nbytes == x.nbytes and not x.size % comm.size and x.dtype.isnative and out.dtype.isnative:
                comm.context.run_bytes("Alltoall", "all_to_all", x, out, None, "", 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Alltoall(self, sendbuf, recvbuf)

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

    # For an op that the engine does not have, `engine_op` returns "", which the engine refuses. It also refuses
    # to reduce an array that is not in native byte order.

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> None:
        try:
            comm = self._state
            out: Any = None if root != comm.rank else recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
            x = sendbuf if type(sendbuf) is ndarray else out if sendbuf is IN_PLACE else as_array(sendbuf)
            if type(x) is ndarray and (root != comm.rank or (out.dtype is x.dtype and out.size == x.size)):
                engine_name = "sum" if op is SUM else engine_op(op)
                comm.context.run_bytes("Reduce", "reduce", x, out, None, engine_name, root, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Reduce(self, sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
        x = sendbuf if type(sendbuf) is ndarray else out if sendbuf is IN_PLACE else as_array(sendbuf)
        try:
            if x.dtype is out.dtype and x.size == out.size:
                engine_name = "sum" if op is SUM else engine_op(op)
                self._state.context.run_bytes("Allreduce", "all_reduce", x, out, None, engine_name, 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Allreduce(self, sendbuf, recvbuf, op)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
        x = sendbuf if type(sendbuf) is ndarray else out if sendbuf is IN_PLACE else as_array(sendbuf)
        try:
            if x.dtype is out.dtype and x.size == out.size:
                comm, engine_name = self._state, "sum" if op is SUM else engine_op(op)
                started = comm.context.run_bytes("Iallreduce", "all_reduce", x, out, None, engine_name, 0, True)
                return new_request(started, comm)
        except ARGUMENT_ERRORS:
            pass
        return General.Iallreduce(self, sendbuf, recvbuf, op)

    def Scan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
        x = sendbuf if type(sendbuf) is ndarray else out if sendbuf is IN_PLACE else as_array(sendbuf)
        try:
            if x.dtype is out.dtype and x.size == out.size:
                engine_name = "sum" if op is SUM else engine_op(op)
                self._state.context.run_bytes("Scan", "scan", x, out, None, engine_name, 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Scan(self, sendbuf, recvbuf, op)

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        out = recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
        x = sendbuf if type(sendbuf) is ndarray else out if sendbuf is IN_PLACE else as_array(sendbuf)
        try:
            if x.dtype is out.dtype and x.size == out.size:
                comm, engine_name = self._state, "sum" if op is SUM else engine_op(op)
                result = out if comm.rank else None  # rank 0 has none, and its buffer stays as it is
                comm.context.run_bytes("Exscan", "exclusive scan", x, result, None, engine_name, 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Exscan(self, sendbuf, recvbuf, op)

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        try:
            comm, out = self._state, recvbuf if type(recvbuf) is ndarray else as_array(recvbuf)
            x = sendbuf if type(sendbuf) is ndarray else as_array(sendbuf, comm.size)
            if x.dtype is out.dtype and x.size == out.size * comm.size:
                engine_name = "sum" if op is SUM else engine_op(op)
                comm.context.run_bytes("Reduce_scatter_block", "reduce_scatter", x, out, None, engine_name, 0, False)
                return
        except ARGUMENT_ERRORS:
            pass
        General.Reduce_scatter_block(self, sendbuf, recvbuf, op)


for _name, _call in vars(ShortPaths).items():
    if not _name.startswith("_"):
        _call.__doc__ = getattr(General, _name).__doc__
