"""Checks of the arguments that are not arrays. Each returns the plain value, or raises an error naming it."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, Final

import numpy as np

from .._engine.interface import LARGEST_TAG, Array

Op = str | Callable[[Array, Array], Any]

# The kinds of dtype that each op takes, as numpy's letters.
_KINDS_BY_OP = {
    **dict.fromkeys(("sum", "prod", "min", "max"), "biufc"),
    "mean": "fc",
    **dict.fromkeys(("band", "bor", "bxor"), "biu"),
    **dict.fromkeys(("land", "lor"), "biufc"),
}
_REDUCERS = [
    *[(getattr(np, name), name) for name in ("sum", "prod", "min", "max", "mean")],
    *[(sum, "sum"), (math.prod, "prod"), (np.amin, "min"), (np.amax, "max")],
    *[(all, "land"), (np.all, "land"), (any, "lor"), (np.any, "lor")],
]


class Wildcard(Enum):
    ANY = "ANY"

    def __repr__(self) -> str:
        return "collectives.ANY"

    __str__ = __repr__


ANY: Final = Wildcard.ANY


def check_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {_brief(value)}")


def check_rank(value: Any, name: str, size: int) -> int:
    rank = check_integer(value, name)
    if not 0 <= rank < size:
        hint = "; collectives.ANY receives from any rank" if name == "source" and rank < 0 else ""
        raise ValueError(f"{name} is {rank}, but this group has the ranks 0 to {size - 1}{hint}")
    return rank


def check_axis(value: Any, name: str, axes: int, owner: str = "x") -> int:
    axis = check_integer(value, name)
    if not -axes <= axis < axes:
        raise ValueError(f"{name} is {axis}, but {owner} has {axes} {'axis' if axes == 1 else 'axes'}")
    return axis % axes


def check_tag(value: Any) -> int:
    tag = check_integer(value, "tag")
    if not 0 <= tag <= LARGEST_TAG:
        raise ValueError(f"tag is {tag}, but tags are 0 to {LARGEST_TAG}")
    return tag


def check_timeout(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {_brief(value)}")
    if not float(value) >= 0:
        raise ValueError(f"timeout is {value}, but it must be 0 or more seconds")
    return float(value)


def refuse_reducer(op: Any, instead: str = "") -> None:
    """`sum(a, b)` and `np.max(a, b)` are valid Python, but they do not combine `a` with `b`."""
    for reducer, name in _REDUCERS:
        if op is reducer:
            raise TypeError(f"op is the function {op.__name__}, which reduces one array; pass {instead or repr(name)}")


def check_function(op: Any, elements: int) -> None:
    refuse_reducer(op)
    if (op is min or op is max) and elements != 1:
        raise TypeError(f"op is Python's {op.__name__}, which cannot compare arrays; pass {op.__name__!r}")


def check_op(op: Any, dtype: np.dtype[Any]) -> None:
    if callable(op):
        return
    if not isinstance(op, str):
        raise TypeError(f"op must be a name such as 'sum', or a function of two arrays, not {_brief(op)}")
    if op not in _KINDS_BY_OP:
        raise ValueError(f"op is {op!r}, but it must be a function or one of {', '.join(_KINDS_BY_OP)}")
    if ("f" if dtype.name == "bfloat16" else dtype.kind) not in _KINDS_BY_OP[op] or _is_foreign(dtype):
        hint = "; convert it to a float first" if op == "mean" and dtype.kind in "biu" else ""
        raise TypeError(f"op {op!r} is not defined for x's dtype {dtype}{hint}")


def check_one_each(items: Any, name: str, size: int) -> Sequence[Any]:
    if not isinstance(items, list | tuple):
        raise TypeError(f"{name} must be a list with one item for each rank, not {_brief(items)}")
    if len(items) != size:
        raise ValueError(f"{name} has {len(items)} items, but the group has {size} ranks")
    return items


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Some of ml_dtypes' 8-bit floats claim numpy's letter for floats, but no kernel folds them."""
    return dtype.isbuiltin == 2 and dtype.name != "bfloat16"


def _brief(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, int | float | Wildcard) else f"a {type(value).__name__}"
