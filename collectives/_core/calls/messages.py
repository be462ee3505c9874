"""Messages from one rank to another."""

from typing import Any

from ..arguments import ANY, Wildcard
from ..entry.forwarding import forwarded
from ..entry.requests import Request, Status
from ..entry.routes import Content
from ..membership import GroupBase

_ARRAYS, _OBJECTS = Content.ARRAYS, Content.OBJECTS


class Group(GroupBase):
    @forwarded()
    def send(self, x: Any, dest: int | None, tag: int = 0) -> None:
        """Send an array to one rank. Sends never deadlock.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            dest: The rank to send to. With None, nothing is sent.
            tag: A number from 0 to 2**31 - 1, by which a receive can choose this message.

        Returns:
            None, as soon as `x` may be reused.

        On each of 2 ranks:
            >>> world.send([1, 2], dest=1 - world.rank)
            >>> world.recv(source=1 - world.rank)
            array([1, 2])
        """
        self._context.send("send", _ARRAYS, x, dest, tag, False)

    @forwarded()
    def recv(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Any:
        """Receive the earliest matching array.

        Args:
            source: The rank to receive from, or `ANY`. With None, nothing is received, and the result is None.
            tag: The tag that the message must have, or `ANY`.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            status: Return a pair of the result and its `Status`.

        Returns:
            The array, whose shape and dtype travel with it.

        On rank 0 of 2:
            >>> world.send([1, 2], dest=1 - world.rank, tag=7)
            >>> x, status = world.recv(status=True)
            >>> x, status.source, status.tag
            (array([1, 2]), 1, 7)
        """
        return self._context.recv("recv", _ARRAYS, source, tag, out, status, False)

    @forwarded()
    def sendrecv(
        self, x: Any, dest: int | None, source: int | Wildcard | None, tag: int = 0, *, out: Any = None
    ) -> Any:
        """Send one array and receive another at the same time.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            dest: The rank to send to. With None, nothing is sent.
            source: The rank to receive from, or `ANY`. With None, nothing is received, and the result is None.
            tag: The tag of both messages.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.

        Returns:
            The array that was received.

        On rank 0 of 2:
            >>> world.sendrecv([world.rank], dest=1 - world.rank, source=1 - world.rank)
            array([1])
        """
        return self._context.sendrecv("sendrecv", x, dest, source, tag, out)

    @forwarded()
    def isend(self, x: Any, dest: int | None, tag: int = 0) -> Request:
        """Start a `send`. Leave `x` alone until the request is done.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            dest: The rank to send to. With None, nothing is sent.
            tag: A number from 0 to 2**31 - 1, by which a receive can choose this message.

        Returns:
            A `Request`, whose result is None.

        On each of 2 ranks:
            >>> request = world.isend([1, 2], dest=1 - world.rank)
            >>> world.recv()
            array([1, 2])
            >>> request.wait()
        """
        request: Request = self._context.send("isend", _ARRAYS, x, dest, tag, True)
        return request

    @forwarded()
    def irecv(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Request:
        """Start a `recv`. Leave `out` alone until the request is done.

        Args:
            source: The rank to receive from, or `ANY`. With None, nothing is received, and the result is None.
            tag: The tag that the message must have, or `ANY`.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            status: Return a pair of the result and its `Status`.

        Returns:
            A `Request`, whose result is what `recv` would return.

        On each of 2 ranks:
            >>> request = world.irecv(source=1 - world.rank)
            >>> world.send([1, 2], dest=1 - world.rank)
            >>> request.wait()
            array([1, 2])
        """
        request: Request = self._context.recv("irecv", _ARRAYS, source, tag, out, status, True)
        return request

    @forwarded()
    def probe(self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, block: bool = True) -> Status | None:
        """Look at the next matching message without receiving it.

        Args:
            source: The rank that the message must come from, or `ANY`.
            tag: The tag that the message must have, or `ANY`.
            block: Wait until there is such a message.

        Returns:
            The message's `Status`, or None if there is none and `block` is false.

        On each of 2 ranks:
            >>> world.send([1, 2], dest=1 - world.rank)
            >>> world.probe().shape
            (2,)
            >>> world.recv()
            array([1, 2])
        """
        status: Status | None = self._context.probe("probe", source, tag, block)
        return status

    @forwarded()
    def send_object(self, x: Any, dest: int | None, tag: int = 0) -> None:
        """Send an object to one rank.

        Args:
            x: This rank's object, which is pickled.
            dest: The rank to send to. With None, nothing is sent.
            tag: A number from 0 to 2**31 - 1, by which a receive can choose this message.

        Returns:
            None, as soon as `x` may be changed.

        On each of 2 ranks:
            >>> world.send_object("hello", dest=1 - world.rank)
            >>> world.recv_object()
            'hello'
        """
        self._context.send("send_object", _OBJECTS, x, dest, tag, False)

    @forwarded()
    def recv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Any:
        """Receive the earliest matching object.

        Args:
            source: The rank to receive from, or `ANY`. With None, nothing is received, and the result is None.
            tag: The tag that the message must have, or `ANY`.
            status: Return a pair of the result and its `Status`.

        Returns:
            The object.

        On rank 0 of 2:
            >>> world.send_object({world.rank}, dest=1 - world.rank, tag=7)
            >>> world.recv_object(tag=7)
            {1}
        """
        return self._context.recv("recv_object", _OBJECTS, source, tag, None, status, False)

    @forwarded()
    def isend_object(self, x: Any, dest: int | None, tag: int = 0) -> Request:
        """Start a `send_object`. Leave the large arrays within `x` alone until the request is done.

        Args:
            x: This rank's object, which is pickled.
            dest: The rank to send to. With None, nothing is sent.
            tag: A number from 0 to 2**31 - 1, by which a receive can choose this message.

        Returns:
            A `Request`, whose result is None.

        On each of 2 ranks:
            >>> request = world.isend_object("hello", dest=1 - world.rank)
            >>> world.recv_object()
            'hello'
            >>> request.wait()
        """
        request: Request = self._context.send("isend_object", _OBJECTS, x, dest, tag, True)
        return request

    @forwarded()
    def irecv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Request:
        """Start a `recv_object`.

        Args:
            source: The rank to receive from, or `ANY`. With None, nothing is received, and the result is None.
            tag: The tag that the message must have, or `ANY`.
            status: Return a pair of the result and its `Status`.

        Returns:
            A `Request`, whose result is what `recv_object` would return.

        On each of 2 ranks:
            >>> request = world.irecv_object(source=1 - world.rank)
            >>> world.send_object("hello", dest=1 - world.rank)
            >>> request.wait()
            'hello'
        """
        request: Request = self._context.recv("irecv_object", _OBJECTS, source, tag, None, status, True)
        return request
