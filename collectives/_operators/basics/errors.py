"""Errors that name the operator and the user's line."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ... import JobError
from ..._core.sites import call_site

P = ParamSpec("P")
R = TypeVar("R")

MISTAKES = (TypeError, ValueError, IndexError, OverflowError, RuntimeError)
_shown: dict[str, dict[Any, Any]] = defaultdict(dict)  # for each file, the registry of warnings already shown


class RankError(ValueError, RuntimeError):
    """A primitive's rank is out of range: a ValueError as in `Group`, and a RuntimeError as for named groups."""


def blame(error: Exception, operator: str, site: str) -> Exception:
    """A copy of one of the MISTAKES that names the operator and the user's line. A JobError names them already."""
    if isinstance(error, JobError):
        return error
    inner, found, reason = str(error).partition(f" at {site}: ")
    if found:
        operator = operator if inner == operator else f"{operator} ({inner})"
    kind = next(kind for kind in (RankError, *MISTAKES) if isinstance(error, kind))
    return (ValueError if kind is OverflowError else kind)(f"{operator} at {site}: {reason or inner}")


def blamed(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a public function's errors name it and its caller."""

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except MISTAKES as error:
            raise blame(error, function.__qualname__.removesuffix(".__init__"), call_site()) from None

    return checked


def warn(text: str) -> None:
    """A warning that points at the user's line, and by default is shown once for it."""
    file, _, line = call_site().rpartition(":")
    warnings.warn_explicit(text, UserWarning, file, int(line) if line.isdigit() else 0, registry=_shown[file])


def integer(value: Any, name: str, least: int | None = None) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, (int, np.integer))):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def sequence(values: Any, name: str, length: int | None = None) -> tuple[Any, ...]:
    if not isinstance(values, list | tuple):
        raise TypeError(f"{name} must be a list or a tuple, not {type(values).__name__}")
    if length is not None and len(values) != length:
        raise ValueError(f"{name} must have {length} {'entry' if length == 1 else 'entries'}, not {len(values)}")
    return tuple(values)


def integers(values: Any, name: str, least: int | None = None, length: int | None = None) -> tuple[int, ...]:
    return tuple(integer(value, f"each of {name}", least) for value in sequence(values, name, length))


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def axis_of(shape: tuple[int, ...], axis: int, name: str = "axis") -> int:
    """`axis`, counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} {axis} is out of range for shape {shape}")
    return axis % len(shape)


def block_shape(shape: tuple[int, ...], axis: int, count: int) -> tuple[int, ...]:
    """The shape of each of `count` equal blocks along an axis."""
    axis = axis_of(shape, axis)
    if shape[axis] % count:
        raise ValueError(f"axis {axis} of shape {shape} cannot be cut into {count} equal blocks")
    return (*shape[:axis], shape[axis] // count, *shape[axis + 1 :])


def joined_shape(shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    """The shape of `count` blocks that are joined on axis 0."""
    return (count * shape[0], *shape[1:]) if shape else (count,)
