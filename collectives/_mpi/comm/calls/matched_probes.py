"""Matched probes. Each takes a message out of the queue, so that no other thread can receive it."""

from typing import Any, NamedTuple, Self

from ...constants import ANY_SOURCE, ANY_TAG
from ...data.buffer_specs import region_of
from ...errors import ERR_REQUEST
from ...handles.base import Handle, predefine, unwrap, wrap
from ...requests.request import Request, request_for
from ...requests.state import RequestState
from ...requests.status import Status
from ..state import Communicator
from .point_to_point import UNLIMITED, from_proc_null, into_object, into_region, probe

_NO_PROC = object()  # the state of MESSAGE_NO_PROC


class _Matched(NamedTuple):
    comm: Communicator
    received: Any


class Message(Handle, null_error=ERR_REQUEST):
    """A message that a matched probe has taken out of the queue, so that no other receive can have it. Receiving it
    makes the handle null. `Message(message)` returns another handle to `message`, and `Message()` a null one.

    >>> comm.bsend("hello", peer)
    >>> comm.mprobe().recv()
    'hello'
    """

    @classmethod
    def Probe(cls, comm: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Self:
        """Wait for a message on `comm` from `source` with `tag`, fill in `status`, and return the `Message`.

        >>> comm.bsend("hello", peer)
        >>> MPI.Message.Probe(comm, peer).recv()
        'hello'
        """
        state = unwrap(comm)
        if not (sender := state.envelope(source, tag, receiving=True)):
            from_proc_null(None, status)
            return wrap(cls, _NO_PROC)
        return cls._holding(state, state.context.recv_bytes("Mprobe", None, *sender, False), status)

    @classmethod
    def Iprobe(
        cls, comm: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Self | None:
        """Return a `Message` on `comm` from `source` with `tag`, and fill in `status`, or return None if none is here.

        >>> print(MPI.Message.Iprobe(comm, peer))
        None
        """
        state = unwrap(comm)
        if not (sender := state.envelope(source, tag, receiving=True)):
            return cls.Probe(comm, source, tag, status)
        if not probe(state, "Improbe", source, tag, None, False):
            return None
        receiving = state.context.recv_bytes("Improbe", None, *sender, True)
        if not receiving.done() and receiving.cancel():
            return None  # another thread was quicker
        return cls._holding(state, receiving.wait(), status)

    probe, iprobe = Probe, Iprobe

    @classmethod
    def _holding(cls, comm: Communicator, received: Any, status: Status | None) -> Self:
        comm.complete_receive(received, UNLIMITED, status)
        return wrap(cls, _Matched(comm, received))

    def _deliver(self, buf: Any, of_object: bool) -> RequestState:
        taken = self._live()
        if taken is _NO_PROC:
            self._state = taken if self is MESSAGE_NO_PROC else None
            return RequestState((), from_proc_null)
        if of_object:
            finish = into_object(taken.comm)
        else:
            region = region_of(buf, True)
            packed, nbytes = region.pack(), min(region.nbytes, taken.received.nbytes)
            packed[:nbytes] = memoryview(taken.received.data)[:nbytes]
            finish = into_region(taken.comm, region, packed)
        self._state = None
        return RequestState((), lambda _, status: finish(taken.received, status))

    def Recv(self, buf: Any, status: Status | None = None) -> None:
        """Put the message into `buf`, and fill in `status`.

        >>> comm.Bsend(x, peer)
        >>> comm.Mprobe().Recv(y)
        >>> y
        array([1, 2])
        """
        self._deliver(buf, False).wait(status)

    def Irecv(self, buf: Any) -> Request:
        """Put the message into `buf`, and return a `Request` to wait for before reading it.

        >>> comm.Bsend(x, peer)
        >>> comm.Mprobe().Irecv(y).Wait(), y
        (True, array([1, 2]))
        """
        return request_for(self._deliver(buf, False))

    def recv(self, status: Status | None = None) -> Any:
        """Return the message's object, and fill in `status`.

        >>> comm.bsend("hello", peer)
        >>> comm.mprobe(peer).recv()
        'hello'
        """
        return self._deliver(None, True).wait(status)

    def irecv(self) -> Request:
        """Return a `Request` whose `wait` returns the message's object.

        >>> comm.bsend("hello", peer)
        >>> comm.mprobe().irecv().wait()
        'hello'
        """
        return request_for(self._deliver(None, True))


MESSAGE_NULL = predefine("MESSAGE_NULL", Message)
MESSAGE_NO_PROC = predefine("MESSAGE_NO_PROC", Message, _NO_PROC)


class MatchedProbes(Handle):
    def Mprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Message:
        """Wait for a message from `source` with `tag`, fill in `status`, and return it as a `Message`.

        >>> comm.bsend("hello", peer, tag=7)
        >>> comm.Mprobe(peer, 7).recv()
        'hello'
        """
        return Message.Probe(self, source, tag, status)

    def Improbe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None) -> Message | None:
        """Return a `Message` from `source` with `tag`, and fill in `status`, or return None if none is here.

        >>> print(comm.Improbe(peer))
        None
        """
        return Message.Iprobe(self, source, tag, status)

    mprobe, improbe = Mprobe, Improbe
