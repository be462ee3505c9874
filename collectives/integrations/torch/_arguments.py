"""torch's tensors and options as a Group takes them. What we cannot serve is refused here, before anything is sent."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.distributed import ReduceOp

from ._internals import as_output, plain_view, to_array

Array = NDArray[Any]

NO_TIME = timedelta(0)  # torch's options have a negative limit when they have none

_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "mean",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}
# A ReduceOp hashes as its kind's number, which is far quicker to get than the kind.
_OPS_BY_NUMBER = {hash(kind): name for kind, name in _OPS.items()}


def only(items: Any) -> Any:
    """torch passes lists with an item for each device."""
    if type(items) is not list and isinstance(items, torch.Tensor):  # torch makes the second test slow
        return items
    if len(items) != 1:
        raise ValueError(f"the collectives backend takes one tensor for each call, not a list of {len(items)}")
    return items[0]


def readable(tensor: Any) -> Array:
    return to_array(tensor, "the input")


def writable(tensor: Any, name: str = "the output") -> Array:
    """A view of the tensor's own memory."""
    array = plain_view(tensor)
    return as_output(tensor, name) if array is None else array


def is_blocking(options: Any) -> bool:
    """Whether the call may block, and has no time limit of its own."""
    return not getattr(options, "asyncOp", True) and options.timeout <= NO_TIME


def op_of(options: Any) -> str:
    """ProcessGroup's own methods also take a bare op, or nothing, in place of options."""
    op = ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)
    if name := _OPS_BY_NUMBER.get(hash(op)):
        return name
    served = ", ".join(known.name for known in _OPS)
    raise ValueError(f"the collectives backend does not support ReduceOp.{getattr(op, 'op', op).name}, only {served}")


def root_of(options: Any) -> int:
    if getattr(options, "rootTensor", 0):
        raise ValueError(
            f"the collectives backend takes one tensor for each call, but rootTensor is {options.rootTensor}"
        )
    return 0 if options is None else getattr(options, "rootRank", options)


def one_each(tensors: Sequence[Any], name: str, size: int) -> Sequence[Any]:
    if len(tensors) != size:
        raise ValueError(f"{name} has {len(tensors)} tensors, but the group has {size} ranks")
    return tensors


def require_joined(whole: Array, part: Array, size: int, names: tuple[str, str]) -> None:
    """The parts may be joined on axis 0 or stacked, which comes to the same elements in the same order."""
    if whole.dtype != part.dtype or whole.size != part.size * size:
        raise ValueError(
            f"{names[0]} is {shown(whole)}, but it must have the dtype and {size} times the elements of {names[1]}, "
            f"which is {shown(part)}"
        )


def joined_shape(part: tuple[int, ...], size: int) -> tuple[int, ...]:
    return (size * part[0], *part[1:]) if part else (size,)


def split(array: Array, lengths: Sequence[int], name: str, size: int) -> list[Array]:
    """Views of the blocks of axis 0. With no `lengths` they are equal."""
    rows = len(array) if array.ndim else -1
    if not len(lengths) and (rows < 0 or rows % size):
        raise ValueError(f"with no {name}, axis 0 of {shown(array)} must divide into {size} equal blocks")
    lengths = [int(length) for length in lengths] or [rows // size] * size
    if len(lengths) != size or min(lengths) < 0 or sum(lengths) != rows:
        raise ValueError(f"{name} is {lengths}, but it must cut axis 0 of {shown(array)} into {size} blocks")
    return np.split(array, list(accumulate(lengths[:-1])))


def shown(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
