"""Starts collectives: on one array, by the user's function, and on blocks of any form."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .._engine.interface import Array, Operation
from .arguments import check_one_each, check_op, check_rank
from .arrays import Out, apart_from, arrived, as_input, like
from .descriptions import ARRAY, Dtype, Shape, describe, show, show_description
from .membership import Membership
from .objects import from_bytes, to_bytes
from .planning import FROM_ROOT, REDUCTIONS, Call, Label, Planner, label_of
from .requests import Request
from .sites import call_site


class CollectiveCalls:
    def __init__(self, membership: Membership, planner: Planner) -> None:
        self._membership, self._planner = membership, planner
        self.rank, self.size = membership.rank, len(membership.members)

    def run(self, name: str, x: Any, op: Any, root: Any, out: Any, async_op: bool) -> Any:
        return self.start(name, x, op, root, out)._give(async_op, out)

    def prepare(self, name: str, source: Array | None, op: Any, root: int, label: Label | None = None) -> Call:
        """The call for an input that is already in the engines' form."""
        if not self._reads_input(name, root):
            return self._planner.array_call(name, None, (), "", root, label)
        if source is None:
            source = as_input(None)
        if name in REDUCTIONS:
            check_op(op, source.dtype)
        # `str(op)` would give the name of an Enum's member, and not its value.
        return self._planner.array_call(name, source.dtype, source.shape, str.__str__(op), root, label)

    def resume(self, operation: Operation, call: Call, result: Array | None) -> Any:
        """Finish a collective that the native shortcuts started, and found slow or failing."""
        request = self._request(operation, call, call_site(), None, None if result is None else Out(result))
        return request._in_foreground()

    def run_on_blocks(self, name: str, pattern: str, x: Any, root: Any, async_op: bool = False) -> Any:
        return self.start_on_blocks(name, pattern, x, root)._give(async_op)

    def start_on_blocks(self, name: str, pattern: str, x: Any, root: Any, label: Label | None = None) -> Request:
        """Move objects, or arrays of any shapes and dtypes, as the collective `pattern` moves its blocks."""
        self._membership.require_usable(name)
        root, size, pickled = check_rank(root, "root", self.size), self.size, name.endswith("_object")
        if not self._reads_input(pattern, root):
            given = {}
        elif pattern in ("scatter", "all_to_all"):
            given = {f"xs[{index}]": item for index, item in enumerate(check_one_each(x, "xs", size))}
        else:
            given = {"x": x}
        inputs = [to_bytes(item) if pickled else as_input(item, called) for called, item in given.items()]
        descriptions = [describe(array.dtype, array.shape) for array in inputs]
        call, site = self._planner.block_call(name, pattern, root, label), call_site()
        operation = self._membership.port.start(
            call.plan, [*[None] * size, *inputs], [ARRAY] * size + descriptions, site
        )

        model = x[0] if pattern in ("scatter", "all_to_all") and isinstance(x, list | tuple) and x else x

        def result(index: int) -> Any:
            block = arrived(operation, index)
            return from_bytes(block) if pickled else like(model, block)

        def finish() -> Any:
            if pattern in FROM_ROOT:
                return result(0)
            return None if pattern == "gather" and self.rank != root else [result(index) for index in range(size)]

        return Request(self._membership, operation, call.label.text, site, finish)

    def _reads_input(self, name: str, root: int) -> bool:
        return name != "barrier" and (name not in FROM_ROOT or self.rank == root)

    def start(self, name: str, x: Any, op: Any, root: Any, out: Any, label: Label | None = None) -> Request:
        """A `label` stands in for the call's own, in the checks and in reports."""
        self._membership.require_usable(name)
        root = check_rank(root, "root", self.size)
        source = as_input(x) if self._reads_input(name, root) else None
        if callable(op) and source is not None:
            label = label or label_of(name, source.dtype, source.shape, op, root)
            return self._start_with_function(name, x, source, op, root, out, label)

        call, target, expected = self.prepare(name, source, op, root, label), None, b""
        if call.arrives:
            target = None if out is None else Out(out)
            expected = target.description() if target else ARRAY
        elif call.dtype is not None:
            target = _target(x, out, call.dtype, call.shape)
        buffer = target.buffer if target else None
        if source is not None:
            source = apart_from(source, buffer, may_be_same=True)
        site = call_site()
        operation = self._membership.port.start(call.plan, [source, buffer], [call.description, expected], site)
        return self._request(operation, call, site, x, target)

    def _request(self, operation: Operation, call: Call, site: str, x: Any, target: Out | None) -> Request:
        def finish() -> Any:
            if target:
                return target.deliver()
            return like(x, arrived(operation, 1)) if call.arrives else None

        def unfit() -> str:
            return f"out is {target}, but the root sent {show_description(operation.arrival(1)[0])}."

        return Request(self._membership, operation, call.label.text, site, finish, unfit)

    def _start_with_function(
        self, name: str, x: Any, source: Array, op: Callable[[Array, Array], Any], root: int, out: Any, label: Label
    ) -> Request:
        shape = self._planner.result_shape(name, source.shape, root)
        target = None if shape is None else _target(x, out, source.dtype, shape)
        call, site = self._planner.function_call(name, source.dtype, source.shape, root, label), call_site()
        stack = None if call.dtype is None else np.empty(call.shape, call.dtype)
        operation = self._membership.port.start(call.plan, [source, stack], [b"", b""], site)
        begun = False

        def finish() -> Any:
            nonlocal begun
            if target is None or stack is None:
                return None
            if begun:
                raise RuntimeError(f"{label.text} has no result: op was interrupted, and may have changed its inputs")
            begun = True
            inputs = {"scan": self.rank + 1, "exclusive scan": self.rank}.get(name, self.size)
            result = reduce(_keeping_form(op), (stack[rank, ...] for rank in range(inputs)))
            return target.fill(np.split(result, self.size)[self.rank] if name == "reduce_scatter" else result)

        return Request(self._membership, operation, call.label.text, site, finish)


def _target(x: Any, out: Any, dtype: Dtype, shape: Shape) -> Out:
    return Out(like(x, np.empty(shape, dtype)) if out is None else out).require(dtype, shape)


def _keeping_form(op: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Array]:
    def checked(a: Array, b: Array) -> Array:
        result = np.asarray(op(a, b))
        if result.dtype != b.dtype or result.shape != b.shape:
            given, wanted = show(result.dtype, result.shape), show(b.dtype, b.shape)
            raise ValueError(f"op gave {given}, but it must keep the dtype and shape of its arguments, {wanted}")
        return result

    return checked
