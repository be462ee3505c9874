"""The plain entry's requests."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._engine.interface import EngineFailure
from ..._engine.portable.operations import Collective, Operation, Receiving
from ..sites import call_site
from .labels import Signature
from .plain_buffers import Slot
from .request_state import RequestState
from .requests import Request

if TYPE_CHECKING:
    from ..membership import Membership


class PlainRequest(Request):
    def __init__(self, state: "PlainState") -> None:
        self._state = state


class PlainState(RequestState):
    """See `RequestState` for the meaning of its members."""

    def __init__(
        self,
        membership: "Membership",
        retained: dict[RequestState, None],
        signature: Signature,
        operation: Operation,
        slots: Sequence[Slot],
    ) -> None:
        self.membership, self._retained = membership, retained
        self.signature, self.place = signature, (call_site(), 0)
        self.operation, self._slots = operation, slots
        self.sending: Operation | None = None  # the synchronous send whose receipt `operation` receives
        self.make_result: Callable[[], Any] = lambda: None
        self._made: list[Any] = []
        self.address = (False, None, 0)
        self.owes_out = any(slot.out and not slot.out.is_direct for slot in slots)
        self.then = self.value = self.error = None
        self.settled = False

    @property
    def finished(self) -> bool:
        return self.operation.done

    @property
    def failure(self) -> EngineFailure | None:
        return self.operation.failure

    @property
    def number(self) -> int:
        if isinstance(self.operation, Collective) and not self.operation.number:
            self._ask(lambda: None)  # the engine numbers it as it takes it in
        return self.operation.number

    @property
    def envelope(self) -> tuple[int, int]:
        return self.operation.envelope

    def result(self) -> Any:
        if not self._made:
            self._made.append(self.make_result())
        return self._made[0]

    def mismatched_buffer(self) -> tuple[bytes, int, Any]:
        slot = self._slots[self.operation.mismatched]
        return slot.buffer.type_header, slot.buffer.arrived, slot.array

    def needs(self) -> list[int]:
        return list(self._ask(self.operation.needs))

    def withdraw(self) -> bool:
        operation = self.operation
        return (
            isinstance(operation, Receiving)
            and not self.sending
            and self._ask(lambda: operation.group.cancel(operation))
        )

    def detach(self) -> None:
        self._ask(lambda: self.operation.group.cancel(self.operation))

    def release(self) -> None:
        self._retained.pop(self, None)

    def _ask(self, question: Callable[[], Any]) -> Any:
        return self.operation.group.engine.ask(question)
