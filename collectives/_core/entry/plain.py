"""The entry in plain Python, on the zmq engine. It is the reference that the tests hold the native entry to."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._engine.interface import LARGEST_TAG, WILDCARD, EngineFailure
from ..._engine.portable.engine import Engine
from ..._engine.portable.groups import GroupState
from ..._engine.portable.operations import Arithmetic, Collective, Operation, Receiving, Sending
from ..arguments import ANY, check_one_each, check_rank, check_tag
from ..data.arrays import Out, as_input, like
from ..data.type_headers import ARRAY, read_type_header, write_type_header
from . import hooks
from .context import Run, Then
from .elements import Element, element_of
from .labels import Label, Signature, label_of_collective
from .plain_buffers import Slot, holding, input_slot, output_slot, unused
from .plain_requests import PlainRequest, PlainState
from .request_state import RequestState
from .requests import Received, Status
from .routes import Content, Planner, Route, Yield

if TYPE_CHECKING:
    from ..membership import Membership

_FEWEST_TO_PRUNE = 8


class PlainContext:
    """See `Context`."""

    def __init__(self, engine: Any, membership: "Membership", planner: Planner) -> None:
        self._engine: Engine = engine
        self._membership, self.planner, self._size = membership, planner, planner.layout.size
        self._group: GroupState = self._engine.open(membership.id, membership.members)
        self._retained: dict[RequestState, None] = {}
        self._prune_at = 0
        self._receipts = itertools.count(LARGEST_TAG + 1)

    # Collectives.

    def collective(self, kind: str, x: Any, op: Any, root: Any, out: Any, async_op: Any, *custom: Any) -> Any:
        route = self._route(kind, kind, Content.ARRAYS, False, root)
        if route.folds and callable(op) and not isinstance(op, str):
            return hooks.by_function(self, kind, x, op, root, out, async_op, *custom)
        if not route.reads:
            slots = [unused(), unused() if route.yields is Yield.NOTHING else output_slot(Content.ARRAYS, out)]
            return self._run(self._collective(route, slots, None, None, x, *custom), async_op)
        source = as_input(x)
        element = element_of(source.dtype, op) if route.folds else element_of(source.dtype)
        if route.on_blocks:
            return self._run(self._gather_pieces(route, x, source, element, out), async_op)

        shape, target = route.result_shape(source.shape), unused()
        if route.yields is not Yield.NOTHING and out is None:
            target = holding(np.empty(shape, source.dtype))
        elif route.yields is not Yield.NOTHING:
            given = Out(out).require(source.dtype, shape)
            target = holding(given.buffer, out=given)
        slots = [holding(source, write_type_header(source.dtype, shape) if route.from_root else b""), target]
        slots[0].keep_apart_from([target], may_be_same=True)
        return self._run(self._collective(route, slots, element, source.shape, x, *custom), async_op)

    def _gather_pieces(self, route: Route, x: Any, source: Any, element: Element, out: Any) -> PlainState:
        mine, target = np.atleast_1d(source), None
        if out is not None and route.yields is Yield.JOINED:
            target = Out(out)
            target.require(mine.dtype, (sum(target.buffer.shape[:1]), *mine.shape[1:]))
        pieces = [output_slot(Content.ARRAYS, None) for _ in range(self._size)]
        request = self._collective(route, [input_slot(Content.ARRAYS, mine), *pieces], element, source.shape, x)

        def join() -> Any:
            arrays = [piece.result() for piece in pieces]
            shape = (sum(map(len, arrays)), *mine.shape[1:])
            if target and not target.fits(mine.dtype, shape):
                hooks.refuse_pieces(request, target.buffer, shape)
            joined = np.concatenate(arrays, out=target.buffer if target else np.empty(shape, mine.dtype))
            return target.deliver() if target else like(x, joined)

        if route.yields is Yield.JOINED:
            request.make_result, request.owes_out = join, bool(target)
        return request

    def blocks(
        self, name: str, kind: str, content: Content, x: Any, root: Any, out: Any, async_op: Any, *custom: Any
    ) -> Any:
        route = self._route(name, kind, content, True, root)
        model = x[0] if route.cuts and isinstance(x, list | tuple) and x else x
        request = self._collective(route, self._block_slots(route, x, out), None, None, model, *custom)
        if out is not None and route.yields is Yield.ARRIVALS:
            fill = request.make_result
            request.make_result = lambda: (fill(), out)[1]
        return self._run(request, async_op)

    def run_byte_blocks(self, name: str, kind: str, xs: Any, outs: Any, root: int, async_op: Any) -> Any:
        route = self._route(name, kind, Content.BYTES, True, root)
        slots = self._block_slots(route, xs, outs)
        request = self._collective(route, slots, None, None, None)
        outputs = [] if route.yields is Yield.NOTHING else slots[route.inputs :]
        request.make_result = lambda: outs if outs is not None and outputs else [slot.result() for slot in outputs]
        return self._run(request, async_op)

    def _block_slots(self, route: Route, x: Any, out: Any) -> list[Slot]:
        content, listed = route.content, route.content is Content.BYTES
        inputs, outputs = [unused() for _ in range(route.inputs)], [None] * route.outputs
        if route.reads and (listed or route.cuts):
            items = enumerate(check_one_each(x, "xs", route.inputs))
            inputs = [input_slot(content, item, f"xs[{index}]") for index, item in items]
        elif route.reads:
            inputs = [input_slot(content, x)]
        if out is not None and route.yields is Yield.ARRIVAL and not listed:
            targets = [output_slot(content, out)]
        else:
            given = (
                outputs if out is None or route.yields is Yield.NOTHING else check_one_each(out, "out", len(outputs))
            )
            targets = [output_slot(content, item, f"out[{index}]") for index, item in enumerate(given)]
        for slot in inputs if out is not None else ():
            slot.keep_apart_from(targets)
        return inputs + targets

    def run_bytes(self, name: str, kind: str, x: Any, out: Any, dtype: Any, op: str, root: int, async_op: Any) -> Any:
        route = self._route(name, kind, Content.BYTES, False, root)
        if not route.reads and route.yields is Yield.NOTHING:
            return self._run(self._collective(route, [unused(), unused()], None, None, None), async_op)
        source = input_slot(Content.BYTES, x) if route.reads else unused()
        if route.reads and route.kind == "broadcast" and (out is None or out is x):
            target = output_slot(Content.BYTES, np.empty_like(source.buffer.data))
        else:
            target = (
                unused() if route.yields is Yield.NOTHING else output_slot(Content.BYTES, b"" if out is None else out)
            )
        element = _element_of_bytes(x, dtype, op) if route.folds else None

        given, room = (0 if slot.buffer.data is None else len(slot.buffer.data) for slot in (source, target))
        width = element.dtype.itemsize if element else 1
        unit = width * (self._size if route.cuts else 1)
        by_yield = {Yield.NOTHING: 0, Yield.STACKED: given * self._size, Yield.SLICE: given // self._size}
        needed = by_yield.get(route.yields, given) if route.reads else room
        if given % unit or room < needed:
            hooks.refuse_count(route, given, unit, room, needed)
        if target.buffer.data is not None:
            target.buffer.data = target.buffer.data[:needed]
        source.keep_apart_from([target], may_be_same=True)
        request = self._collective(
            route, [source, target], element, ((needed if route.from_root else given) // width,), None
        )
        request.make_result = lambda: None
        return self._run(request, async_op)

    def _route(self, name: str, kind: str, content: Content, on_blocks: bool, root: Any) -> Route:
        self._membership.require_usable(name)
        return self.planner.route(name, kind, content, on_blocks, check_rank(root, "root", self._size))

    def _collective(
        self,
        route: Route,
        slots: list[Slot],
        element: Element | None,
        shape: tuple[int, ...] | None,
        model: Any,
        label: Label | None = None,
        then: Then | None = None,
        fills_out: bool = False,
    ) -> PlainState:
        signature, data = (route, element, shape, label), slots[0].buffer.data
        nbytes = 0 if data is None or route.on_blocks else len(data)
        folds = element and route.folds
        arithmetic = Arithmetic(element.dtype, element.op, element.partial_width) if element and folds else Arithmetic()
        count, check = nbytes // arithmetic.dtype.itemsize, label_of_collective(signature).check
        operation = Collective(
            self._group, [slot.buffer for slot in slots], route.plan_for(nbytes), check, count, arithmetic
        )
        request = PlainState(self._membership, self._retained, signature, operation, slots)
        operation.signature, operation.site = signature, request.site
        outputs = slots[route.inputs :]
        if route.yields is Yield.ARRIVALS:
            request.make_result = lambda: [slot.result(model) for slot in outputs]
        elif route.yields is not Yield.NOTHING:
            request.make_result = lambda: outputs[0].result(model)
        request.then, request.owes_out = then, request.owes_out or fills_out
        return request

    # Messages.

    def send(self, name: str, content: Content, x: Any, dest: Any, tag: Any, async_op: Any) -> Any:
        return self._run(self._send(name, content, x, dest, tag), async_op)

    def send_bytes(self, name: str, data: Any, dest: int, tag: int, synchronous: Any, async_op: Any) -> Any:
        receipt = next(self._receipts) if synchronous and dest is not None else 0
        request = self._send(name, Content.BYTES, data, dest, tag, receipt)
        if receipt:
            peer, request.sending = request.operation.envelope[0], request.operation
            request.operation = Receiving(self._group, unused().buffer, peer, receipt)
        return self._run(request, async_op)

    def recv(self, name: str, content: Content, source: Any, tag: Any, out: Any, status: Any, async_op: Any) -> Any:
        return self._run(self._receive(name, content, source, tag, out, bool(status)), async_op)

    def recv_bytes(self, name: str, into: Any, source: int, tag: int, async_op: Any) -> Any:
        return self._run(self._receive(name, Content.BYTES, source, tag, into), async_op)

    def sendrecv(self, name: str, x: Any, dest: Any, source: Any, tag: Any, out: Any) -> Any:
        # The engine has copied the input before it takes the receive in, so the two may overlap.
        sending = self._send(name, Content.ARRAYS, x, dest, tag)
        return self._finish(sending, self._receive(name, Content.ARRAYS, source, tag, out, model=x))

    def sendrecv_bytes(self, name: str, data: Any, dest: int, sendtag: int, into: Any, source: int, tag: int) -> Any:
        sending = self._send(name, Content.BYTES, data, dest, sendtag)
        return self._finish(sending, self._receive(name, Content.BYTES, source, tag, into))

    def probe(self, name: str, source: Any, tag: Any, block: Any, content: Content = Content.ARRAYS) -> Any:
        peer, tag = self._address(name, content, source, tag, sends=False, may_be_none=False)
        slot = unused()
        operation = Receiving(self._group, slot.buffer, self._job_rank(peer), tag, consumes=False)
        request = self._message((name, None, None, None), operation, slot, (False, peer, tag))
        request.make_result = lambda: self._envelope_of(operation, content, None)
        if not block:
            self._engine.ask(lambda: self._look(request, operation))
            if operation.failure and not self.failure:
                return None  # a peer that has gone has simply sent nothing
        return self._finish(request)

    def probe_bytes(self, name: str, source: int, tag: int, block: Any) -> Any:
        return self.probe(name, source, tag, block, Content.BYTES)

    def _look(self, request: PlainState, probe: Receiving) -> None:
        self._group.post(probe)
        self._engine.poll(request)
        self._group.cancel(probe)

    def _address(
        self, name: str, content: Content, peer: Any, tag: Any, sends: bool, may_be_none: bool = True
    ) -> tuple[int | None, int]:
        def is_wildcard(value: Any) -> bool:
            return not sends and (
                value is ANY or (content is Content.BYTES and type(value) is int and value == WILDCARD)
            )

        self._membership.require_usable(name)
        if peer is not None or not may_be_none:
            peer = WILDCARD if is_wildcard(peer) else check_rank(peer, "dest" if sends else "source", self._size)
        return peer, WILDCARD if is_wildcard(tag) else check_tag(tag)

    def _job_rank(self, peer: int | None) -> int:
        return WILDCARD if peer is None or peer == WILDCARD else self._membership.members[peer]

    def _send(self, name: str, content: Content, x: Any, dest: Any, tag: Any, receipt: int = 0) -> PlainState:
        peer, tag = self._address(name, content, dest, tag, sends=True)
        slot = unused() if peer is None else input_slot(content, x)
        signature: Signature = (name, None, None, None)
        if slot.array is not None:
            signature = (name, element_of(slot.array.dtype), slot.array.shape, None)
        elif content is Content.BYTES and slot.buffer.data is not None:
            signature = (name, None, slot.buffer.data.shape, None)
        operation = Sending(self._group, slot.buffer, self._job_rank(peer), tag, receipt)
        return self._message(signature, operation, slot, (True, peer, tag))

    def _receive(
        self, name: str, content: Content, source: Any, tag: Any, out: Any, status: bool = False, model: Any = None
    ) -> PlainState:
        peer, tag = self._address(name, content, source, tag, sends=False)
        slot = unused() if peer is None else output_slot(content, out)
        operation = Receiving(self._group, slot.buffer, self._job_rank(peer), tag)
        request = self._message((name, None, None, None), operation, slot, (False, peer, tag))

        def result() -> Any:
            if content is Content.BYTES:
                return self._envelope_of(operation, content, slot.result() if out is None else None)
            return (slot.result(), self._envelope_of(operation, content, None)) if status else slot.result(model)

        if peer is not None:
            request.make_result = result
        return request

    def _message(
        self, signature: Signature, operation: Operation, slot: Slot, address: tuple[bool, int | None, int]
    ) -> PlainState:
        request = PlainState(self._membership, self._retained, signature, operation, [slot])
        request.address = address
        if address[1] is None:
            operation.end()
        return request

    def _envelope_of(self, operation: Operation, content: Content, data: Any) -> Status | Received:
        (sender, tag), (buffer,) = operation.envelope, operation.buffers
        source = self._membership.members.index(sender)
        if content is Content.BYTES:
            return Received(source, tag, buffer.arrived, data)
        dtype, shape = (
            read_type_header(buffer.type_header)[:2] if buffer.type_header.startswith(ARRAY) else (None, None)
        )
        return Status(source, tag, shape, dtype)

    # Running.

    def _run(self, request: PlainState, async_op: Any) -> Any:
        if not async_op:
            return self._finish(request)
        if len(self._retained) >= self._prune_at:
            for earlier in self.retained():
                if earlier.finished:
                    earlier.retire()
            self._prune_at = 2 * len(self._retained) + _FEWEST_TO_PRUNE
        try:
            self._post([request])
            self._retained[request] = None
            return PlainRequest(request)
        except BaseException as error:
            self._end_interrupted([request], type(error))
            raise

    def _finish(self, *requests: PlainState) -> Any:
        try:
            self._post(requests)
            return [request.wait() for request in requests][-1]
        except BaseException as error:
            self._end_interrupted(requests, type(error))
            raise

    def _post(self, requests: Sequence[PlainState]) -> None:
        def post() -> None:
            for operation in (each for request in requests for each in (request.sending, request.operation)):
                if operation and not operation.done:
                    self._group.post(operation)

        self._engine.submit(post)
        if hooks.on_start:
            hooks.on_start(requests[0])

    def _end_interrupted(self, requests: Sequence[PlainState], kind: type[BaseException]) -> None:
        cut_short = self._engine.ask(lambda: [self._group.cancel(request.operation) for request in requests])
        interrupted = cut_short[0] or not issubclass(kind, Exception)
        if interrupted and requests[0].operation.number and not self._membership.runtime.forked:
            self._membership.interrupted(requests[0], kind)

    # The group's state.

    @property
    def failure(self) -> EngineFailure | None:
        return self._group.failure

    def retained(self) -> list[RequestState]:
        return list(self._retained)

    def departure(self, rank: int) -> int:
        return self._group.fault_of(rank) or 0

    def history(self) -> tuple[int, int, list[Run]]:
        return self._engine.ask(self._group.history)

    def revoke(self) -> None:
        self._engine.ask(self._group.revoke)

    def close(self) -> None:
        self._engine.ask(self._group.close)
        self._retained.clear()


def _element_of_bytes(x: Any, dtype: Any, op: str) -> Element:
    dtype = x.dtype if dtype is None and isinstance(x, np.ndarray) else dtype
    if not isinstance(dtype, np.dtype) or not (element := element_of(dtype, op)).direct:
        raise TypeError(f"a reduction needs a numpy dtype in native byte order, not {dtype!r}")
    return element
