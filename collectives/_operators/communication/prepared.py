"""Keeps the checked form of eager calls, since checking a call takes far longer than a small transfer.

As in graph mode, a call's checks and kernel depend only on its signature: the shapes and dtypes of its tensors, and
the values of its other arguments.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..dtypes import Array, Spec
from ..primitive import Step
from ..tensor import Tensor
from ..trees import map_leaves
from .groups import state

MAX_PREPARED = 1024


class Prepared(NamedTuple):
    """A checked call. Its tensors are given by their places among those of the arguments."""

    kernel: Callable[..., Any]
    inputs: list[int]
    result: Spec | list[Spec]
    targets: list[int]  # that the result is written to
    async_op: bool


Checked = tuple[Step, Sequence[Tensor], bool]  # with the targets, and async_op
_prepared: dict[Hashable, Prepared] = {}


def prepare(
    key: Hashable, check: Callable[..., Checked], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Prepared, list[Tensor]]:
    """The checked form of a call, and its tensors. `key` stands for all else that `check` depends on."""
    tensors: list[Tensor] = []
    parts = [key, state.epoch]
    _add_signature(args, parts, tensors)
    if kwargs:
        parts += kwargs
        _add_signature(kwargs.values(), parts, tensors)
    signature: Hashable = tuple(parts)
    try:
        return _prepared[signature], tensors
    except KeyError:
        pass
    except TypeError:  # an argument, such as an array, cannot be hashed
        signature = None
    prepared, tensors, is_reusable = _check_anew(check, args, kwargs)
    if signature and is_reusable:
        if len(_prepared) >= MAX_PREPARED:
            _prepared.clear()
        _prepared[signature] = prepared
    return prepared, tensors


def _add_signature(values: Iterable[Any], parts: list[Any], tensors: list[Tensor]) -> None:
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
            parts += Tensor, value._data.shape, value._data.dtype
        elif isinstance(value, (list, tuple)):
            parts += type(value), len(value)
            _add_signature(value, parts, tensors)
        else:
            parts += type(value), value


class _StandIn(Tensor):
    """Tells apart the places at which one tensor is passed, and notices if its values are read, as counts are."""

    def __init__(self, tensor: Tensor, place: int) -> None:
        self._data, self.tensor, self.place, self.was_read = tensor._data, tensor, place, False

    def _read(self) -> Array:
        self.was_read = True
        return self.tensor._read()


_StandIn.__name__ = "Tensor"  # in the text of errors


def _check_anew(
    check: Callable[..., Checked], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Prepared, list[Tensor], bool]:
    stand_ins: list[_StandIn] = []

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            stand_ins.append(leaf := _StandIn(leaf, len(stand_ins)))
        return leaf

    args, kwargs = map_leaves(replace, (args, kwargs))
    step, targets, async_op = check(*args, **kwargs)
    tensors = [stand_in.tensor for stand_in in stand_ins]

    def place(tensor: Tensor) -> int:
        if isinstance(tensor, _StandIn):
            return tensor.place
        tensors.append(tensor)  # made from a number or an array
        return len(tensors) - 1

    prepared = Prepared(step.kernel, [*map(place, step.inputs)], step.result, [*map(place, targets)], async_op)
    return prepared, tensors, len(tensors) == len(stand_ins) and not any(stand_in.was_read for stand_in in stand_ins)
