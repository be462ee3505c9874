"""`ops.communication` can be told to return new tensors, as `comm_func` does, where it would write into arguments."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

from ..basics.errors import blamed, flag
from ..communication import functional
from ..communication.transfer import call_with_handle
from ..primitive import known
from ..tensor import Tensor
from . import point_to_point
from .arguments import checked_op, checked_tensor, members_of, split_sizes

_is_in_place: dict[str, bool] = {}


def _all_reduce(tensor: Any, op: Any, group: Any, async_op: Any) -> Any:
    return functional.all_reduce(checked_tensor(tensor, "tensor"), checked_op(op), members_of(group).name, async_op)


def _all_gather_into_tensor(_: Any, tensor: Any, group: Any, async_op: Any) -> Any:
    return functional.all_gather_into_tensor(checked_tensor(tensor, "input_tensor"), members_of(group).name, async_op)


def _reduce_scatter_tensor(_: Any, tensor: Any, op: Any, group: Any, async_op: Any) -> Any:
    tensor, group = checked_tensor(tensor, "input"), members_of(group).name
    return functional.reduce_scatter_tensor(tensor, checked_op(op), group, async_op)


def _all_to_all(shapes: Any, tensors: Any, group: Any, async_op: Any) -> Any:
    return functional.all_to_all_with_output_shape(shapes, tensors, members_of(group).name, async_op)


def _all_to_all_single(_: Any, tensor: Tensor, received: Any, sent: Any, group: Any, async_op: Any) -> Any:
    members = members_of(group)
    rows = known(received) or split_sizes(None, "output_split_sizes", checked_tensor(tensor, "input"), members)
    shape = (sum(rows), *tensor.shape[1:])
    return functional.all_to_all_single_with_output_shape(shape, tensor, rows, sent, members.name, async_op)


# Each takes all the arguments of the in-place function of that name, in the same order.
_OUT_OF_PLACE: dict[str, Callable[..., Any]] = {
    "all_reduce": _all_reduce,
    "all_gather_into_tensor": _all_gather_into_tensor,
    "reduce_scatter_tensor": _reduce_scatter_tensor,
    "all_to_all": _all_to_all,
    "all_to_all_single": _all_to_all_single,
    "send": point_to_point.send,
    "isend": point_to_point.isend,
    "recv": lambda *args: point_to_point.receiver(*args)(),
    "irecv": lambda *args: call_with_handle(point_to_point.receiver(*args)),
}


def switchable(in_place: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `in_place`, which follows `set_comm_ops_inplace`."""
    name, parameters = in_place.__name__, signature(in_place)
    _is_in_place[name] = True

    @blamed
    @wraps(in_place)
    def out_of_place(*args: Any, **kwargs: Any) -> Any:
        if name not in _OUT_OF_PLACE:
            raise ValueError(f"it works only in place: call set_comm_ops_inplace(True, [{name!r}])")
        arguments = parameters.bind(*args, **kwargs)
        arguments.apply_defaults()
        return _OUT_OF_PLACE[name](*arguments.args)

    @wraps(in_place)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (in_place if _is_in_place[name] else out_of_place)(*args, **kwargs)

    return either


@blamed
def set_comm_ops_inplace(is_enable: bool, func_list: list[str] | None = None) -> None:
    """Have the functions of `ops.communication` named in `func_list`, by default all, work in place if `is_enable`.

    Otherwise they return new tensors as `comm_func` does, or raise a `ValueError` if they have no such form.

    >>> ops.communication.set_comm_ops_inplace(False, ["all_reduce"])
    >>> print(*ops.communication.all_reduce(x))
    [4 6] None
    >>> ops.communication.set_comm_ops_inplace(True)
    """
    flag(is_enable, "is_enable")
    if not isinstance(func_list, list | None):
        raise TypeError(f"func_list must be a list, not {type(func_list).__name__}")
    if unknown := [name for name in func_list or () if name not in _is_in_place]:
        raise ValueError(f"func_list names {unknown[0]!r}, which is none of {', '.join(_is_in_place)}")
    _is_in_place.update(dict.fromkeys(_is_in_place if func_list is None else func_list, is_enable))
