"""Ranks laid out on a grid."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import check_axis, check_integer
from ..entry.labels import Label
from ..membership import membership_of

if TYPE_CHECKING:
    from ..group import Group


class Grid:
    """The ranks of a group, laid out in row-major order. `Group.grid` makes one.

    On rank 1 of 2:
        >>> grid = world.grid((1, 2))
        >>> grid.shape, grid.coords
        ((1, 2), (0, 1))
    """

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
        context = membership_of(group).context
        context.collective("barrier", None, "", 0, None, False, Label(text, {"call": "grid", "grid": text}))
        self._name = f"grid {context.history()[0]}"

    def __repr__(self) -> str:
        return f"<Grid of shape {self.shape}: this rank is at {self.coords}>"

    def shift(self, axis: int, step: int = 1) -> tuple[int | None, int | None]:
        """Find this rank's neighbours along an axis.

        Args:
            axis: The axis along which data moves.
            step: How many places it moves. A negative step moves it backwards.

        Returns:
            `(source, dest)`. A neighbour past an edge is None, which every message call accepts.

        On rank 0 of 2:
            >>> world.grid(2).shift(0)
            (None, 1)
        """
        axis, step = check_axis(axis, "axis", len(self.shape), "the grid"), check_integer(step, "step")
        before, place, after = self.coords[:axis], self.coords[axis], self.coords[axis + 1 :]
        return self.rank_at((*before, place - step, *after)), self.rank_at((*before, place + step, *after))

    def rank_at(self, coords: Sequence[int]) -> int | None:
        """Find the rank at a place.

        Args:
            coords: An index for each axis. A periodic axis wraps around.

        Returns:
            The rank, or None past the edge of an axis that is not periodic.

        On each of 2 ranks:
            >>> world.grid(2, periodic=True).rank_at([-1])
            1
        """
        places = [check_integer(n, "an item of coords") for n in (coords if isinstance(coords, Iterable) else [coords])]
        if len(places) != len(self.shape):
            raise ValueError(f"coords has {len(places)} items, but the grid has {len(self.shape)} axes")
        axes = list(zip(places, self.shape, self.periodic, self._strides, strict=True))
        if not all(wraps or 0 <= place < length for place, length, wraps, _ in axes):
            return None
        return sum(place % length * stride for place, length, _, stride in axes)

    def along(self, axis: int) -> "Group":
        """Find the row or column that this rank is in.

        Args:
            axis: The only axis on which the members' places differ.

        Returns:
            The group of those ranks. It is the same group each time, until it is closed.

        On each of 2 ranks:
            >>> world.grid((1, 2)).along(1).size
            2
        """
        axis = check_axis(axis, "axis", len(self.shape), "the grid")
        if axis not in self._lines or membership_of(self._lines[axis]).closed:
            first = self._group.rank - self.coords[axis] * self._strides[axis]
            ranks = [first + place * self._strides[axis] for place in range(self.shape[axis])]
            self._lines[axis] = self._group.subgroup(ranks, name=f"{self._name}, axis {axis}")
        return self._lines[axis]


def _check_shape(shape: Any, size: int) -> tuple[int, ...]:
    lengths = tuple(check_integer(n, "a length in shape") for n in (shape if isinstance(shape, Iterable) else [shape]))
    fixed, free = [length for length in lengths if length != -1], lengths.count(-1)
    if min(fixed, default=1) < 1 or size % math.prod(fixed) or (not free and math.prod(fixed) != size):
        raise ValueError(
            f"shape is {lengths}, but its lengths must be positive or -1, and multiply to {size}, the group's size"
        )
    chosen = iter(min(_factorings(size // math.prod(fixed), free, size), key=_unevenness))
    return tuple(next(chosen) if length == -1 else length for length in lengths)


def _factorings(number: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """Each way to write `number` as a product of `count` factors, in falling order."""
    if number == 1:
        yield (1,) * count
    for factor in range(2, min(number, largest) + 1 if count else 0):
        if number % factor == 0:
            yield from ((factor, *rest) for rest in _factorings(number // factor, count - 1, factor))


def _unevenness(lengths: tuple[int, ...]) -> tuple[int, ...]:
    return max(lengths, default=0) - min(lengths, default=0), *lengths


def _check_periodic(periodic: Any, axes: int) -> tuple[bool, ...]:
    flags = list(periodic) if isinstance(periodic, Iterable) else [periodic] * axes
    if not all(isinstance(flag, int | np.bool_ | np.integer) for flag in flags):
        raise TypeError(f"periodic must be a bool, or one for each axis, not {periodic!r}")
    if len(flags) != axes:
        raise ValueError(f"periodic has {len(flags)} items, but the grid has {axes} axes")
    return tuple(map(bool, flags))
