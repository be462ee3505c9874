"""The plain entry's requests."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._engine.interface import Failure
from ..._engine.portable.operations import Collective, Operation, Receiving
from ..sites import call_site
from .labels import Signature
from .plain_buffers import Slot
from .requests import Request

if TYPE_CHECKING:
    from ..membership import Membership


class PlainRequest(Request):
    """See `Request` for the meaning of its members."""

    def __init__(
        self,
        membership: "Membership",
        retained: "dict[Request, None]",
        signature: Signature,
        operation: Operation,
        slots: Sequence[Slot],
    ) -> None:
        self._membership, self._retained, self._signature, self._place = (
            membership,
            retained,
            signature,
            (call_site(), 0),
        )
        self.operation, self._slots = operation, slots
        self.sending: Operation | None = None  # of a synchronous send, which is the receive of its receipt
        self.make_result: Callable[[], Any] = lambda: None
        self._made: list[Any] = []
        self._address = (False, None, 0)
        self._owes_out = any(slot.out and not slot.out.is_direct for slot in slots)
        self._then = self._value = self._error = None
        self._settled = False

    @property
    def _finished(self) -> bool:
        return self.operation.done

    @property
    def _failure(self) -> Failure | None:
        return self.operation.failure

    @property
    def _number(self) -> int:
        if isinstance(self.operation, Collective) and not self.operation.number:
            self._ask(lambda: None)  # the engine numbers it as it takes it in
        return self.operation.number

    @property
    def _envelope(self) -> tuple[int, int]:
        return self.operation.envelope

    def _result(self) -> Any:
        if not self._made:
            self._made.append(self.make_result())
        return self._made[0]

    def _mismatched_buffer(self) -> tuple[bytes, int, Any]:
        slot = self._slots[self.operation.mismatched]
        return slot.buffer.description, slot.buffer.arrived, slot.array

    def _needs(self) -> list[int]:
        return list(self._ask(self.operation.needs))

    def _withdraw(self) -> bool:
        operation = self.operation
        return (
            isinstance(operation, Receiving)
            and not self.sending
            and self._ask(lambda: operation.group.cancel(operation))
        )

    def _cancel(self) -> None:
        self._ask(lambda: self.operation.group.cancel(self.operation))

    def _release(self) -> None:
        self._retained.pop(self, None)

    def _ask(self, question: Callable[[], Any]) -> Any:
        return self.operation.group.engine.ask(question)
