"""Ranks laid out on a grid."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import check_axis, check_integer
from ..planning import Label

if TYPE_CHECKING:
    from ..group import Group


class Grid:
    """The ranks of a group in row-major order, as `Group.grid` gives them."""

    __module__ = "collectives"

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    """For each axis, whether it wraps around."""
    coords: tuple[int, ...]
    """This rank's place."""

    def __init__(self, group: "Group", shape: Any, periodic: Any) -> None:
        self.shape = _check_shape(shape, group.size)
        self.periodic = _check_periodic(periodic, len(self.shape))
        self._group, self._strides = group, [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self.coords = tuple(group.rank // step % length for step, length in zip(self._strides, self.shape, strict=True))
        self._lines: dict[int, Group] = {}

        # Ranks with different grids would exchange with the wrong neighbours, and no later call could tell.
        text = f"grid({self.shape}, periodic={self.periodic})"
        meeting = group._collectives.start("barrier", None, "", 0, None, Label(text, {"call": "grid", "grid": text}))
        meeting._in_foreground()
        self._name = f"grid {meeting._operation.number}"

    def __repr__(self) -> str:
        return f"<Grid of shape {self.shape}: this rank is at {self.coords}>"

    def shift(self, axis: int, step: int = 1) -> tuple[int | None, int | None]:
        """`(source, dest)` for data that moves `step` places along `axis`. A peer past an edge is None."""
        axis, step = check_axis(axis, "axis", len(self.shape), "the grid"), check_integer(step, "step")
        return self._rank_at(axis, self.coords[axis] - step), self._rank_at(axis, self.coords[axis] + step)

    def along(self, axis: int) -> "Group":
        """The ranks whose places differ from ours on `axis` alone. It is the same group each time, until closed."""
        axis = check_axis(axis, "axis", len(self.shape), "the grid")
        if axis not in self._lines or self._lines[axis]._membership.closed:
            first = self._group.rank - self.coords[axis] * self._strides[axis]
            ranks = [first + place * self._strides[axis] for place in range(self.shape[axis])]
            self._lines[axis] = self._group.subgroup(ranks, name=f"{self._name}, axis {axis}")
        return self._lines[axis]

    def _rank_at(self, axis: int, place: int) -> int | None:
        if not (self.periodic[axis] or 0 <= place < self.shape[axis]):
            return None
        return self._group.rank + (place % self.shape[axis] - self.coords[axis]) * self._strides[axis]


def _check_shape(shape: Any, size: int) -> tuple[int, ...]:
    lengths = tuple(check_integer(n, "a length in shape") for n in (shape if isinstance(shape, Iterable) else [shape]))
    if min(lengths, default=1) < 1 or math.prod(lengths) != size:
        raise ValueError(
            f"shape is {lengths}, but its lengths must be positive and multiply to {size}, the group's size"
        )
    return lengths


def _check_periodic(periodic: Any, axes: int) -> tuple[bool, ...]:
    flags = list(periodic) if isinstance(periodic, Iterable) else [periodic] * axes
    if not all(isinstance(flag, int | np.bool_ | np.integer) for flag in flags):
        raise TypeError(f"periodic must be a bool, or one for each axis, not {periodic!r}")
    if len(flags) != axes:
        raise ValueError(f"periodic has {len(flags)} items, but the grid has {axes} axes")
    return tuple(map(bool, flags))
