"""The checks that the functions share. They raise the same types of errors as MindSpore."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ..basics.dtypes import Shape
from ..basics.errors import joined_shape
from ..communication.collective import GROUP_OPS, row_counts
from ..communication.groups import NamedGroup, find, state
from ..tensor import Tensor

NO_GROUP = ""  # what `new_group` returns to a rank that is not a member


def members_of(group: str | None) -> NamedGroup:
    if isinstance(group, str) and group == NO_GROUP:
        raise RuntimeError("this rank is not a member of the group, for which new_group returned ''")
    members = find(group)
    if state.is_destroyed:
        raise RuntimeError("the process group has been destroyed: call init_process_group() again")
    return members


def seconds_of(timeout: Any) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a timedelta, not {type(timeout).__name__}")
    if timeout <= timedelta():
        raise ValueError(f"timeout must be positive, not {timeout.total_seconds():g} s")
    return timeout.total_seconds()


def checked_op(op: Any) -> str:
    if not isinstance(op, str) or op not in GROUP_OPS:
        raise TypeError(f"op must be one of {', '.join(GROUP_OPS)}, not {op!r}")
    return op


def checked_tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")
    return value


def checked_list(values: Any, name: str, length: int | None = None) -> list[Any]:
    if not isinstance(values, list):
        raise TypeError(f"{name} must be a list, not {type(values).__name__}")
    if length is not None and len(values) != length:
        raise TypeError(f"{name} must have an entry for each of the group's {length} members, not {len(values)}")
    if not values:
        raise TypeError(f"{name} is empty")
    return values


def one_for_each(values: Any, name: str, members: NamedGroup) -> list[Tensor]:
    """A tensor for each member, all of one dtype."""
    listed = checked_list(list(values) if isinstance(values, tuple) else values, name, members.size)
    if len({checked_tensor(value, f"each of {name}").dtype for value in listed}) > 1:
        raise TypeError(f"{name} needs one dtype, not {', '.join(str(value.dtype) for value in listed)}")
    return list(listed)


def require_like(tensor: Tensor, others: Sequence[Tensor], name: str) -> None:
    for other in others:
        if (other.shape, other.dtype) != (tensor.shape, tensor.dtype):
            raise TypeError(
                f"{name} has a tensor of shape {other.shape} and dtype {other.dtype}, "
                f"where shape {tensor.shape} and dtype {tensor.dtype} are needed"
            )


def require_dtype(output: Any, name: str, source: Tensor) -> Tensor:
    tensor = checked_tensor(output, name)
    if tensor.dtype != source.dtype:
        raise TypeError(f"{name} has dtype {tensor.dtype}, but the input has dtype {source.dtype}")
    return tensor


def require_shape(tensor: Tensor, name: str, *shapes: Shape) -> None:
    if tensor.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {tensor.shape}")


def require_blocks(whole: Tensor, name: str, block: Tensor, count: int) -> None:
    """`whole` must hold `count` blocks, joined on axis 0 or stacked."""
    require_shape(whole, name, joined_shape(block.shape, count), (count, *block.shape))


def split_sizes(sizes: Any, name: str, whole: Tensor, members: NamedGroup) -> tuple[int, ...]:
    """The `row_counts` of `whole`, which must add up to its length."""
    rows = row_counts(sizes, name, whole.shape, members)
    if (sum(rows),) != whole.shape[:1]:
        raise ValueError(f"{name} add up to {sum(rows)}, but the tensor that they cut has shape {whole.shape}")
    return rows
