"""Point-to-point calls, on buffers and on objects."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from ...constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ...data.buffer_specs import region_of
from ...data.pickling import pickle, serializer
from ...data.regions import Region
from ...errors import unsupported
from ...handles.base import Handle
from ...requests.request import Request, request_for
from ...requests.state import Finish, RequestState
from ...requests.status import Status, set_status
from ..state import ARGUMENT_ERRORS, Communicator
from .variants import FILLS_STATUS, Preparer, Start, all_variants, derived_doc, nonblocking, nonblocking_doc, persistent

UNLIMITED = sys.maxsize


def from_proc_null(result: Any, status: Status | None) -> None:
    """Complete a receive from PROC_NULL."""
    if status is not None:
        set_status(status, PROC_NULL)


def into_region(comm: Communicator, region: Region, packed: Any) -> Finish:
    def finish(result: Any, status: Status | None) -> None:
        region.unpack(packed)
        comm.complete_receive(result, region.nbytes, status)

    return finish


def into_object(comm: Communicator) -> Finish:
    def finish(result: Any, status: Status | None) -> Any:
        comm.complete_receive(result, UNLIMITED, status)
        return serializer.loads(result[3]) if result[2] else None

    return finish


def _sender(synchronous: bool = False, buffered: bool = False, of_objects: bool = False) -> Preparer:
    def send_buffer(comm: Communicator, name: str, buf: Any, dest: int, tag: int = 0) -> Start:
        """Send `buf` to rank `dest` with `tag`.

        >>> receiving = comm.Irecv(y, peer)
        >>> comm.Send(x, peer)
        >>> receiving.Wait(), y
        (True, array([1, 2]))
        """
        if not (to := comm.envelope(dest, tag, receiving=False)):
            return lambda async_op: RequestState()
        region = region_of(buf, False)

        def start(async_op: bool) -> Any:
            if buffered:
                comm.stay_open_for(comm.context.send_bytes(name, region.pack().copy(), *to, False, True))
                return RequestState()
            outcome = comm.context.send_bytes(name, region.pack(), *to, synchronous, async_op)
            return comm.stay_open_for(outcome) if synchronous and async_op else outcome

        return start

    def send_object(comm: Communicator, name: str, obj: Any, dest: int, tag: int = 0) -> Start:
        """Send `obj` to rank `dest` with `tag`.

        >>> receiving = comm.irecv(source=peer)
        >>> comm.send("hello", peer)
        >>> receiving.wait()
        'hello'
        """
        return send_buffer(comm, name, None if dest == PROC_NULL else pickle.dumps(obj), dest, tag)

    ending = "It ends once the data may be changed. A ready send is an ordinary one."
    if synchronous or buffered:
        ending = "It copies the data, and ends at once." if buffered else "It ends once a receive has matched it."
    prepare: Preparer = send_object if of_objects else send_buffer
    prepare.__doc__ = derived_doc(prepare.__doc__, ending)
    return prepare


def _receive(
    comm: Communicator, name: str, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG
) -> Callable[..., Any]:
    """Receive a message from `source` with `tag` into `buf`, which may be longer than it.

    >>> sending = comm.Isend(x, peer)
    >>> comm.Recv(y, peer)
    >>> sending.Wait(), y
    (True, array([1, 2]))
    """
    sender = comm.envelope(source, tag, receiving=True)
    region = region_of(buf, True) if sender else None

    def start(async_op: bool, status: Status | None = None) -> Any:
        if region is None or sender is None:
            return RequestState((), from_proc_null) if async_op else from_proc_null(None, status)
        packed = region.pack()
        outcome = comm.context.recv_bytes(name, packed, *sender, async_op)
        finish = into_region(comm, region, packed)
        return RequestState([outcome], finish, not region.contiguous) if async_op else finish(outcome, status)

    return start


def _exchange(
    comm: Communicator, name: str, sendbuf: Any, dest: int, sendtag: int, recvbuf: Any, source: int, recvtag: int
) -> RequestState:
    """Start a send and a receive, whose buffers may be the same."""
    receive = _receive(comm, name, recvbuf, source, recvtag)
    if to := comm.envelope(dest, sendtag, receiving=False):
        data = region_of(sendbuf, False).pack()
        sending = comm.context.send_bytes(name, data.copy() if sendbuf is recvbuf else data, *to, False, True)
        return receive(True).also_waiting_for(sending)  # type: ignore[no-any-return]
    return receive(True)  # type: ignore[no-any-return]


_send = _sender()


class PointToPointCalls(Handle):
    # Buffers.

    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        _send(self._live(), "Send", buf, dest, tag)(False)

    def Isend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        return request_for(_send(self._live(), "Isend", buf, dest, tag)(True), self._state)

    def Recv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> None:
        _receive(self._live(), "Recv", buf, source, tag)(False, status)

    Send.__doc__, Isend.__doc__ = derived_doc(_send.__doc__, name="Send"), nonblocking_doc(_send.__doc__, "Isend")
    Recv.__doc__ = derived_doc(_receive.__doc__, FILLS_STATUS)
    Irecv = nonblocking("Irecv", _receive)
    Send_init, Recv_init = persistent("Send_init", _send), persistent("Recv_init", _receive)

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Send `sendbuf` to `dest` with `sendtag` while receiving into `recvbuf` from `source` with `recvtag`, and fill
        in `status`.

        >>> comm.Sendrecv(x, peer, recvbuf=y)
        >>> y
        array([1, 2])
        """
        if dest == PROC_NULL:
            return PointToPointCalls.Recv(self, recvbuf, source, recvtag, status)
        if source == PROC_NULL:
            PointToPointCalls.Send(self, sendbuf, dest, sendtag)
            return from_proc_null(None, status)
        _exchange(self._live(), "Sendrecv", sendbuf, dest, sendtag, recvbuf, source, recvtag).wait(status)

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Send `buf` to `dest` with `sendtag`, receive into it from `source` with `recvtag`, and fill in `status`.

        >>> y[:] = comm.rank
        >>> comm.Sendrecv_replace(y, peer)
        >>> y.tolist() == [peer, peer]
        True
        """
        _exchange(self._live(), "Sendrecv_replace", buf, dest, sendtag, buf, source, recvtag).wait(status)

    def Isendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        """Start to send `sendbuf` to `dest` with `sendtag`, and to receive into `recvbuf` from `source` with `recvtag`.
        Return one `Request` for both.

        >>> comm.Isendrecv(x, peer, recvbuf=y).Wait(), y
        (True, array([1, 2]))
        """
        started = _exchange(self._live(), "Isendrecv", sendbuf, dest, sendtag, recvbuf, source, recvtag)
        return request_for(started, self._state)

    def Isendrecv_replace(
        self, buf: Any, dest: int, sendtag: int = 0, source: int = ANY_SOURCE, recvtag: int = ANY_TAG
    ) -> Request:
        """Start to send `buf` to `dest` with `sendtag`, and to receive into it from `source` with `recvtag`. Return one
        `Request` for both.

        >>> y[:] = comm.rank
        >>> comm.Isendrecv_replace(y, peer).Wait(), y.tolist() == [peer, peer]
        (True, True)
        """
        started = _exchange(self._live(), "Isendrecv_replace", buf, dest, sendtag, buf, source, recvtag)
        return request_for(started, self._state)

    Ssend, Issend, Ssend_init = all_variants("Ssend", _sender(synchronous=True), collective=False)
    Bsend, Ibsend, Bsend_init = all_variants("Bsend", _sender(buffered=True), collective=False)
    Rsend, Irsend, Rsend_init = all_variants("Rsend", _send, collective=False)
    Psend_init, Precv_init = unsupported("Comm.Psend_init"), unsupported("Comm.Precv_init")

    # Objects.

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send `obj` to rank `dest` with `tag`.

        >>> receiving = comm.irecv(source=peer)
        >>> comm.send("hello", peer)
        >>> receiving.wait()
        'hello'
        """
        data = None if dest == PROC_NULL else serializer.dumps(obj, serializer.protocol)
        try:
            self._state.context.send_bytes("send", data, dest, tag, False, False)
        except ARGUMENT_ERRORS:
            if self._live().was_plain(dest, tag, receiving=False):
                raise
            _send(self._live(), "send", data, dest, tag)(False)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start to send `obj` to rank `dest` with `tag`, and return a `Request`. The object is pickled at once.

        >>> sending = comm.isend("hello", peer)
        >>> comm.recv(source=peer), sending.wait()
        ('hello', None)
        """
        data = None if dest == PROC_NULL else serializer.dumps(obj, serializer.protocol)
        try:
            started = self._state.context.send_bytes("isend", data, dest, tag, False, True)
        except ARGUMENT_ERRORS:
            started = _send(self._live(), "isend", data, dest, tag)(True)
        return request_for(started, self._state)

    ssend, issend, _ = all_variants("ssend", _sender(synchronous=True, of_objects=True), collective=False)
    bsend, ibsend, _ = all_variants("bsend", _sender(buffered=True, of_objects=True), collective=False)

    def recv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Any:
        """Return the next object from `source` with `tag`, and fill in `status`. `buf` is ignored, with a warning.

        >>> comm.bsend("hello", peer)
        >>> comm.recv(source=peer)
        'hello'
        """
        if buf is not None:
            warnings.warn("recv needs no buf; if this is the source, pass it as source=", stacklevel=2)
        try:
            sender, tag, nbytes, data = self._state.context.recv_bytes("recv", None, source, tag, False)
        except ARGUMENT_ERRORS:
            if self._live().was_plain(source, tag, receiving=True):
                raise
            return _start_object_receive(self._live(), "recv", source, tag).wait(status)
        if status is not None:
            set_status(status, sender - self._state.remote_start, tag, nbytes)
        return serializer.loads(data) if nbytes else None

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Return a `Request` whose `wait` returns the next object from `source` with `tag`. Unlike in mpi4py, the
        object may have any size, and `buf` is ignored.

        >>> comm.bsend("hello", peer)
        >>> comm.irecv(source=peer).wait()
        'hello'
        """
        return request_for(_start_object_receive(self._live(), "irecv", source, tag), self._state)

    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Send `sendobj` to `dest` with `sendtag`, return the next object from `source` with `recvtag`, and fill in
        `status`. `recvbuf` is ignored.

        >>> comm.sendrecv(comm.rank, peer) == peer
        True
        """
        comm = self._live()
        sender = comm.envelope(source, recvtag, receiving=True)
        if to := comm.envelope(dest, sendtag, receiving=False):
            data = pickle.dumps(sendobj)
            if sender:
                result = comm.context.sendrecv_bytes("sendrecv", data, *to, None, *sender)
                return into_object(comm)(result, status)
            comm.context.send_bytes("sendrecv", data, *to, False, False)
        return _start_object_receive(comm, "sendrecv", source, recvtag).wait(status)

    # Probes.

    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> bool:
        """Wait for a message from `source` with `tag`, describe it in `status`, and return True. It stays in the queue.

        >>> comm.bsend("hello", peer, tag=7)
        >>> comm.Probe(status=(status := MPI.Status())), status.tag, comm.recv()
        (True, 7, 'hello')
        """
        return probe(self._state or self._live(), "Probe", source, tag, status, True)

    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> bool:
        """Return whether a message from `source` with `tag` is here, and describe it in `status`. It stays in the
        queue.

        >>> comm.Iprobe(peer)
        False
        """
        return probe(self._state or self._live(), "Iprobe", source, tag, status, False)

    probe, iprobe = Probe, Iprobe


def _start_object_receive(comm: Communicator, name: str, source: int, tag: int) -> RequestState:
    if not (sender := comm.envelope(source, tag, receiving=True)):
        return RequestState((), from_proc_null)
    return RequestState([comm.context.recv_bytes(name, None, *sender, True)], into_object(comm))


def probe(comm: Communicator, name: str, source: int, tag: int, status: Status | None, block: bool) -> bool:
    try:
        found = comm.context.probe_bytes(name, source, tag, block)
    except ARGUMENT_ERRORS:
        if comm.was_plain(source, tag, receiving=True):
            raise
        if not (sender := comm.envelope(source, tag, receiving=True)):
            from_proc_null(None, status)
            return True
        found = comm.context.probe_bytes(name, *sender, block)
    if found is not None and status is not None:
        set_status(status, found[0] - comm.remote_start, found[1], found[2])
    return found is not None
