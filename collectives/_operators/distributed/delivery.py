"""Runs a communication primitive, and writes its result into the caller's tensors."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from math import prod
from typing import Any, NamedTuple, ParamSpec

from ..._core.sites import call_site
from ..communication.prepared import Checked, prepare
from ..communication.transfer import Communication, Handle, Pending, in_background
from ..dtypes import Array, Shape, Spec
from ..errors import MISTAKES, blame, flag
from ..graph import tracing
from ..primitive import Primitive, Step
from ..tensor import Deferred, Tensor, wrap

P = ParamSpec("P")


class Transfer(NamedTuple):
    """A call of a primitive with one result, whose elements fill the targets in order. There may be no target."""

    targets: Sequence[Tensor]
    primitive: Communication
    args: tuple[Any, ...]
    async_op: bool


def delivered(describe: Callable[P, Transfer]) -> Callable[P, Handle | None]:
    """Makes a public function of one that checks its arguments and describes the transfer."""

    def check(*args: Any, **kwargs: Any) -> Checked:
        targets, primitive, inputs, async_op = describe(*args, **kwargs)
        return primitive.rule(*inputs), targets, flag(async_op, "async_op")

    @wraps(describe)
    def function(*args: P.args, **kwargs: P.kwargs) -> Handle | None:
        try:
            if tracing.current():
                return _record(describe(*args, **kwargs))
            (kernel, inputs, _, places, async_op), tensors = prepare(describe, check, args, kwargs)
            pending = kernel(*[tensors[place]._read() for place in inputs], async_op=async_op)
            targets = [tensors[place] for place in places]
            if async_op:
                handle = in_background(pending)
                promise(targets, pending.result, handle)
                return handle
            result = pending.result()
            if len(targets) == 1:
                targets[0]._write(wrap(_only(result).reshape(targets[0]._data.shape)))
            elif targets:
                for index, piece in enumerate(_pieces([target._data.shape for target in targets], result)):
                    targets[index]._write(wrap(piece))
            return None
        except MISTAKES as error:
            raise blame(error, describe.__name__.lstrip("_"), call_site()) from None

    return function


def _only(result: Any) -> Any:
    """Broadcast's one result comes in a list or a tuple."""
    return result[0] if isinstance(result, (list, tuple)) else result


def _pieces(shapes: Sequence[Shape], result: Any) -> list[Array]:
    flat, pieces, end = _only(result).reshape(-1), [], 0
    for shape in shapes:
        start, end = end, end + prod(shape)
        pieces.append(flat[start:end].reshape(shape))
    return pieces


class Unpack(Primitive):
    """Cuts a tensor's elements, in order, into tensors of the given shapes."""

    def rule(self, x: Tensor, shapes: Sequence[Shape]) -> Step:
        return Step([x], [Spec(shape, x.dtype) for shape in shapes], partial(_pieces, shapes))


def _record(transfer: Transfer) -> Handle | None:
    result, shapes = _only(transfer.primitive(*transfer.args)), [target.shape for target in transfer.targets]
    if shapes:
        pieces = [result] if shapes == [result.shape] else Unpack()(result, shapes)
        for target, piece in zip(transfer.targets, pieces, strict=True):
            target._write(piece)
    return Handle(Pending(None)) if flag(transfer.async_op, "async_op") else None


def promise(targets: Sequence[Tensor], result: Callable[[], Any], handle: Handle) -> None:
    """Make a read of any target wait for the transfer, whose result then fills them all."""
    if len(targets) == 1 and not targets[0]._view:
        target, shape = targets[0], targets[0]._data.shape
        target._data = Deferred(shape, target._data.dtype, lambda: _only(result()).reshape(shape))
        target._version += 1
    elif targets:
        _promise_pieces(targets, result, handle)


def _promise_pieces(targets: Sequence[Tensor], result: Callable[[], Any], handle: Handle) -> None:
    shapes = [target._data.shape for target in targets]
    # A base changes only on arrival. Were it to wait too, sending one row while receiving another could hang.
    views = [(index, target._view) for index, target in enumerate(targets) if target._view]
    pieces: list[Array] = []

    def arrived(index: int) -> Array:
        if not pieces:
            pieces.extend(_pieces(shapes, result()))
            for place, view in views:
                view.write(wrap(pieces[place]))
        return pieces[index]

    for index, target in enumerate(targets):
        target._data = Deferred(shapes[index], target._data.dtype, partial(arrived, index))
        target._version += 1
    if views:
        handle._then(partial(arrived, 0))
