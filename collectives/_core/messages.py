"""Starts point-to-point calls."""

from typing import Any, NamedTuple

from .._engine.interface import WILDCARD, Array, Operation
from .arguments import ANY, check_rank, check_tag
from .arrays import Out, apart_from, arrived, as_input, like
from .descriptions import ARRAY, OBJECT, Dtype, Shape, describe, parse, show, show_description
from .membership import Membership
from .objects import from_bytes, to_bytes
from .requests import Request
from .sites import call_site


class Status(NamedTuple):
    """A message's sender, as a rank of the group, and its tag and form. `shape` and `dtype` are None for an object."""

    source: int
    tag: int
    shape: Shape | None
    dtype: Dtype | None


Status.__module__ = "collectives"


class MessageCalls:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._members = membership.members

    def sendrecv(self, x: Any, dest: Any, source: Any, tag: Any, out: Any) -> Any:
        self._membership.require_usable("sendrecv")
        check_tag(tag)
        if source is None:
            return None if dest is None else self.start_send("sendrecv", x, dest, tag)._in_foreground()
        pattern, target = self._pattern(source, tag), None if out is None else Out(out)
        sending = None
        if dest is not None:
            sending = self.start_send("sendrecv", apart_from(as_input(x), target.buffer if target else None), dest, tag)
        result = _finish_both(sending, self._receive("sendrecv", *pattern, target))
        return result if target else like(x, result)

    def start_send(self, name: str, x: Any, dest: Any, tag: Any) -> Request:
        self._membership.require_usable(name)
        dest, tag = check_rank(dest, "dest", len(self._members)), check_tag(tag)
        data = to_bytes(x) if name == "send_object" else as_input(x)
        description = OBJECT if name == "send_object" else describe(data.dtype, data.shape)
        return self._sending(
            name, self._membership.port.send(data, description, self._members[dest], tag), data, dest, tag
        )

    def start_recv(self, name: str, source: Any, tag: Any, out: Any, status: bool) -> Request:
        self._membership.require_usable(name)
        request = self._receive(name, *self._pattern(source, tag), None if out is None else Out(out))
        operation = request._operation
        return request._then(lambda x: (x, self._status(operation))) if status else request

    def probe(self, source: Any, tag: Any, block: bool) -> Status | None:
        self._membership.require_usable("probe")
        source, tag = self._pattern(source, tag)
        operation = self._membership.port.probe(self._job_rank(source), tag)
        request = Request(
            self._membership, operation, _text("probe", source, tag), call_site(), lambda: self._status(operation)
        )
        if not block:
            self._membership.runtime.engine.wait([operation], 0, True)
            if request.cancel() or (operation.failure and not self._membership.port.failure):
                return None  # a peer that has gone has simply sent nothing
        status: Status = request._in_foreground()
        return status

    def resume(
        self, sending: Operation | None, receiving: Operation | None, x: Any, dest: Any, source: Any, tag: Any, out: Any
    ) -> Any:
        """Finish what the native shortcuts started, and found slow or failing."""
        name = "sendrecv" if sending and receiving else "send" if sending else "recv"
        sent = self._sending(name, sending, x, dest, tag) if sending else None
        if receiving is None:
            return sent and sent._in_foreground()
        target = None if out is None else Out(out)
        return _finish_both(sent, self._receiving(name, receiving, *self._pattern(source, tag), target))

    def _pattern(self, source: Any, tag: Any) -> tuple[int, int]:
        return (
            WILDCARD if source is ANY else check_rank(source, "source", len(self._members)),
            WILDCARD if tag is ANY else check_tag(tag),
        )

    def _job_rank(self, source: int) -> int:
        return WILDCARD if source == WILDCARD else self._members[source]

    def _sending(self, name: str, operation: Operation, data: Array, dest: int, tag: int) -> Request:
        what = "" if name == "send_object" else f"{show(data.dtype, data.shape)}, "
        return Request(self._membership, operation, f"{name}({what}dest={dest}, tag={tag})", call_site())

    def _receive(self, name: str, source: int, tag: int, target: Out | None) -> Request:
        expected = target.description() if target else OBJECT if name == "recv_object" else ARRAY
        operation = self._membership.port.recv(target.buffer if target else None, expected, self._job_rank(source), tag)
        return self._receiving(name, operation, source, tag, target)

    def _receiving(self, name: str, operation: Operation, source: int, tag: int, target: Out | None) -> Request:
        def finish() -> Any:
            if name == "recv_object":
                return from_bytes(operation.arrival(0)[1])
            return target.deliver() if target else arrived(operation, 0)

        def unfit() -> str:
            offered, (sender, its_tag, _, _) = operation.arrival(0)[0], self._status(operation)
            remedy = (
                "only recv_object takes it"
                if offered == OBJECT
                else f"out is {target}"
                if target
                else "only recv takes it"
            )
            return f"rank {sender} sent {show_description(offered)} with tag {its_tag}, but {remedy}; the message stays"

        return Request(self._membership, operation, _text(name, source, tag), call_site(), finish, unfit)

    def _status(self, operation: Operation) -> Status:
        (sender, tag), description = operation.envelope, operation.arrival(0)[0]
        dtype, shape = (None, None) if description == OBJECT else parse(description)[:2]
        return Status(self._members.index(sender), tag, shape, dtype)


def _text(name: str, source: int, tag: int) -> str:
    return f"{name}(source={'ANY' if source == WILDCARD else source}, tag={'ANY' if tag == WILDCARD else tag})"


def _finish_both(sending: Request | None, receiving: Request) -> Any:
    try:
        if sending:
            sending._in_foreground()
    except BaseException as interruption:
        receiving._membership.abandon(receiving, interruption)
        raise
    return receiving._in_foreground()
