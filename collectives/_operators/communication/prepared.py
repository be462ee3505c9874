"""Caches the checks of eager calls, since checking a call takes far longer than a small transfer.

As in graph mode, a call's checks and kernel depend only on its signature: the shapes and dtypes of its tensors, and
the values of its other arguments.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..basics.dtypes import Array, Spec
from ..basics.trees import map_leaves
from ..primitive import Step
from ..tensor import Tensor, state_of, tensor_of
from ..tensor_state import TensorState
from . import groups

MAX_PREPARED = 1024


class Prepared(NamedTuple):
    """A checked call. `inputs` and `targets` are positions in the list of the call's tensors."""

    kernel: Callable[..., Any]
    inputs: list[int]
    result: Spec | list[Spec]
    targets: list[int]  # the tensors that receive the result
    async_op: bool


Checked = tuple[Step, Sequence[Tensor], bool]  # the step, its targets, and async_op
_prepared: dict[Hashable, Prepared] = {}


def prepare(
    key: Hashable, check: Callable[..., Checked], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Prepared, list[TensorState]]:
    """The checked call, and the states of its tensors. `key` stands for all else that `check` depends on."""
    tensors: list[TensorState] = []
    parts = [key, groups.state.epoch]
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


def _add_signature(values: Iterable[Any], parts: list[Any], tensors: list[TensorState]) -> None:
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(state := state_of(value))
            parts += Tensor, state.data.shape, state.data.dtype
        elif isinstance(value, (list, tuple)):
            parts += type(value), len(value)
            _add_signature(value, parts, tensors)
        else:
            parts += type(value), value


class _StandIn(TensorState):
    """Replaces an argument during the check, to note its position and whether its values are read, as counts are."""

    def __init__(self, original: TensorState, position: int) -> None:
        self.data, self.original, self.position, self.was_read = original.data, original, position, False

    def read(self) -> Array:
        self.was_read = True
        return self.original.read()


def _check_anew(
    check: Callable[..., Checked], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Prepared, list[TensorState], bool]:
    stand_ins: list[_StandIn] = []

    def replace(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        stand_ins.append(_StandIn(state_of(leaf), len(stand_ins)))
        return tensor_of(stand_ins[-1])

    args, kwargs = map_leaves(replace, (args, kwargs))
    step, targets, async_op = check(*args, **kwargs)
    tensors = [stand_in.original for stand_in in stand_ins]

    def position(tensor: Tensor) -> int:
        if isinstance(state := state_of(tensor), _StandIn):
            return state.position
        tensors.append(state)  # made from a number or an array
        return len(tensors) - 1

    prepared = Prepared(step.kernel, [*map(position, step.inputs)], step.result, [*map(position, targets)], async_op)
    return prepared, tensors, len(tensors) == len(stand_ins) and not any(stand_in.was_read for stand_in in stand_ins)
