"""Runs a communication primitive, and writes its result into the caller's tensors."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from math import prod
from typing import Any, NamedTuple, ParamSpec

from ..._core.sites import call_site
from ..basics.dtypes import Array, Shape, Spec
from ..basics.errors import MISTAKES, blame, flag
from ..communication.prepared import Checked, prepare
from ..communication.transfer import Communication, Handle, Pending
from ..ir import recording
from ..primitive import Primitive, Step
from ..tensor import Tensor, state_of
from ..tensor_state import TensorState
from ..views import View

P = ParamSpec("P")


class Transfer(NamedTuple):
    """A call of a primitive, and the targets of its results, which may be none.

    Either it has a result for each target, or the elements of its one result fill the targets in order.
    """

    targets: Sequence[Tensor]
    primitive: Communication
    args: tuple[Any, ...]
    async_op: bool


def delivered(make_transfer: Callable[P, Transfer]) -> Callable[P, Handle | None]:
    """Turns a function that checks its arguments and returns a `Transfer` into a public one that runs it."""

    def check(*args: Any, **kwargs: Any) -> Checked:
        targets, primitive, inputs, async_op = make_transfer(*args, **kwargs)
        return primitive.rule(*inputs), targets, flag(async_op, "async_op")

    @wraps(make_transfer)
    def function(*args: P.args, **kwargs: P.kwargs) -> Handle | None:
        try:
            if recording.current():
                return _record(make_transfer(*args, **kwargs))
            (kernel, inputs, specs, targets, async_op), tensors = prepare(make_transfer, check, args, kwargs)
            pending = kernel(*[tensors[position].read() for position in inputs], async_op=async_op)
            if async_op:
                pending.continue_in_background()
                deliver_later([*map(tensors.__getitem__, targets)], pending.result, pending)
                return Handle(pending)
            result = pending.result()
            if len(targets) == 1 and type(specs) is not list:
                target = tensors[targets[0]]
                target.write(result.reshape(target.data.shape))
            elif targets:
                if type(specs) is not list:
                    result = _pieces([tensors[position].data.shape for position in targets], result)
                for index, position in enumerate(targets):
                    tensors[position].write(result[index])
            return None
        except MISTAKES as error:
            raise blame(error, make_transfer.__name__.lstrip("_"), call_site()) from None

    return function


def _pieces(shapes: Sequence[Shape], result: Any) -> list[Array]:
    if isinstance(result, list):
        return result
    flat, pieces, end = result.reshape(-1), [], 0
    for shape in shapes:
        start, end = end, end + prod(shape)
        pieces.append(flat[start:end].reshape(shape))
    return pieces


class Unpack(Primitive):
    """Cuts a tensor's elements, in order, into tensors of the given shapes."""

    def rule(self, x: Tensor, shapes: Sequence[Shape]) -> Step:
        return Step([x], [Spec(shape, x.dtype) for shape in shapes], partial(_pieces, shapes))


def _record(transfer: Transfer) -> Handle | None:
    result, shapes = transfer.primitive(*transfer.args), [target.shape for target in transfer.targets]
    if shapes:
        if isinstance(result, Tensor):
            result = [result] if shapes == [result.shape] else Unpack()(result, shapes)
        for target, piece in zip(transfer.targets, result, strict=True):
            state_of(target).write(state_of(piece).data)
    return Handle(Pending(None)) if flag(transfer.async_op, "async_op") else None


def deliver_later(targets: Sequence[TensorState], result: Callable[[], Any], pending: Pending) -> None:
    """Make a read of any target wait for the transfer, whose result then fills them all."""
    if len(targets) == 1 and not isinstance(targets[0], View):
        shape = targets[0].data.shape

        def arrived() -> Any:
            array = result()
            return array[0] if type(array) is list else array.reshape(shape)

        targets[0].defer(arrived)
    elif targets:
        _deliver_pieces_later(targets, result, pending)


def _deliver_pieces_later(targets: Sequence[TensorState], result: Callable[[], Any], pending: Pending) -> None:
    shapes = [target.data.shape for target in targets]
    # The base of a view changes only on arrival, and reading it does not wait. Otherwise a rank that sends one row
    # while it receives another could hang.
    views = {index: target for index, target in enumerate(targets) if isinstance(target, View)}
    pieces: list[Array] = []

    def arrived(index: int) -> Array:
        if not pieces:
            pieces.extend(_pieces(shapes, result()))
            for position, view in views.items():
                view.write(pieces[position])
            views.clear()  # they refer to this function, and a cycle would keep their arrays alive
        return pieces[index]

    for index, target in enumerate(targets):
        target.defer(partial(arrived, index))
    if views:
        pending.then(partial(arrived, 0))
