"""Where the bytes of a datatype lie. Bounds are worked out at once, and the list of runs only when data moves.

A run is a stretch of bytes without a gap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


@dataclass(eq=False)
class Typemap:
    """`count` copies, `stride` bytes apart, of `parts` at their displacements. A basic type has no parts."""

    size: int = 0
    lb: int = 0
    extent: int = 0
    true_lb: int = 0
    true_extent: int = 0
    alignment: int = 1
    contiguous: bool = True
    """Whether the data of one item is a single run."""
    parts: Sequence[tuple["Typemap", int]] = ()
    count: int = 1
    stride: int = 0
    element: "Typemap | None" = None
    """The predefined type that it consists of, if there is only one."""
    dtype: np.dtype[Any] | None = None
    """Of a predefined type's packed data."""
    external: np.dtype[Any] | None = None
    """Of a basic type's data in the representation external32."""

    @cached_property
    def kind(self) -> str:
        """numpy's letter for the kind of a predefined type, or "?" for opaque items that no op takes."""
        assert self.dtype is not None
        if self.dtype.name == "bfloat16":
            return "f"
        return "?" if self.dtype.kind == "V" and not self.parts else self.dtype.kind

    @cached_property
    def runs(self) -> tuple[Integers, Integers]:
        """The offsets and lengths of one item's data, in the order in which it is packed."""
        if self.contiguous:
            return np.array([self.true_lb]), np.array([self.size])
        offsets = np.concatenate([part.runs[0] + displacement for part, displacement in self.parts])
        lengths = np.concatenate([part.runs[1] for part, _ in self.parts])
        return tiled(offsets, lengths, self.count, self.stride)

    @cached_property
    def pieces(self) -> tuple[Integers, np.dtype[Any]]:
        """The runs cut into pieces of one size, which numpy can index: their offsets from `true_lb`, and a dtype."""
        offsets, lengths = self.runs
        unit = int(np.gcd.reduce(lengths))
        packed_before = np.cumsum(lengths) - lengths
        starts = np.repeat(offsets - packed_before, lengths // unit) + np.arange(0, self.size, unit)
        return starts - self.true_lb, np.dtype(f"u{unit}" if unit in (1, 2, 4, 8) else f"V{unit}")

    @cached_property
    def signature(self) -> list[tuple["Typemap", int]]:
        """The basic types of one item in order, each with the number of times that it comes in a row."""
        if self.element and not self.element.parts:
            return [(self.element, self.size // self.element.size)]
        return [entry for part, _ in self.parts for entry in part.signature] * self.count

    def bounds(self, origin: int, count: int) -> tuple[int, int]:
        """The first byte that `count` items at `origin` touch, and the byte after the last."""
        reach = (count - 1) * self.extent
        low = origin + self.true_lb + min(reach, 0)
        return low, low + self.true_extent + abs(reach)

    def elements_in(self, nbytes: int) -> int | None:
        """How many basic elements that much packed data holds, or None if it ends within one."""
        if self.size == 0:
            return 0
        items, left = divmod(nbytes, self.size)
        elements = items * sum(count for _, count in self.signature)
        for basic, count in self.signature:
            taken = min(count, left // basic.size)
            elements, left = elements + taken, left - taken * basic.size
            if taken < count:
                break
        return None if left else elements

    def bytes_in(self, elements: int) -> int:
        items, left = divmod(elements, sum(count for _, count in self.signature) or 1)
        nbytes = items * self.size
        for basic, count in self.signature:
            taken = min(count, left)
            nbytes, left = nbytes + taken * basic.size, left - taken
        return nbytes


def tiled(offsets: Integers, lengths: Integers, count: int, stride: int) -> tuple[Integers, Integers]:
    """`count` copies of some runs, `stride` bytes apart, with those that touch joined."""
    offsets, lengths = (np.arange(count)[:, None] * stride + offsets).ravel(), np.tile(lengths, count)
    firsts = np.flatnonzero(np.append(True, offsets[1:] != offsets[:-1] + lengths[:-1]))
    return offsets[firsts], np.add.reduceat(lengths, firsts)


def basic(dtype: np.dtype[Any], external: str | None = None) -> Typemap:
    size = dtype.itemsize
    made = Typemap(size, 0, size, 0, size, dtype.alignment, dtype=dtype)
    made.element, made.external = made, np.dtype(external or dtype).newbyteorder(">")
    return made


def pair(value: Typemap, index: Typemap) -> Typemap:
    """A C struct of a value and an index, for MINLOC and MAXLOC."""
    made = struct([(value, 0), (index, _round_up(value.size, index.alignment))])
    made.element, made.dtype = made, np.dtype([("value", value.dtype), ("index", index.dtype)])
    return made


def repeated(base: Typemap, count: int, stride: int | None = None) -> Typemap:
    """`count` items, `stride` bytes apart. By default they follow each other."""
    if count == 0:
        return Typemap(element=base.element)
    stride = base.extent if stride is None else stride
    reach = (count - 1) * stride
    back, contiguous = min(reach, 0), base.contiguous and (count == 1 or stride == base.size or base.size == 0)
    bounds = base.lb + back, base.extent + abs(reach), base.true_lb + back, base.true_extent + abs(reach)
    return Typemap(count * base.size, *bounds, base.alignment, contiguous, [(base, 0)], count, stride, base.element)


def placed(parts: Iterable[tuple[Typemap, int]]) -> Typemap:
    """Items at displacements in bytes."""
    bounded = [(part, at) for part, at in parts if part.size or part.extent]
    if not bounded:
        return Typemap()
    lb = min(at + part.lb for part, at in bounded)
    extent = max(at + part.lb + part.extent for part, at in bounded) - lb
    filled = [(part, at) for part, at in bounded if part.size]
    if not filled:
        return Typemap(0, lb, extent)
    starts = [at + part.true_lb for part, at in filled]
    ends = [at + part.true_lb + part.true_extent for part, at in filled]
    first = filled[0][0].element
    return Typemap(
        sum(part.size for part, _ in filled),
        lb,
        extent,
        min(starts),
        max(ends) - min(starts),
        max(part.alignment for part, _ in filled),
        starts[1:] == ends[:-1] and all(part.contiguous for part, _ in filled),
        filled,
        element=first if all(part.element is first for part, _ in filled) else None,
    )


def struct(parts: Iterable[tuple[Typemap, int]]) -> Typemap:
    made = placed(parts)
    made.extent = _round_up(made.extent, made.alignment)
    return made


def resized(base: Typemap, lb: int, extent: int) -> Typemap:
    layout = base.true_lb, base.true_extent, base.alignment, base.contiguous
    return Typemap(base.size, lb, extent, *layout, [(base, 0)], element=base.element)


def indexed(base: Typemap, lengths: Sequence[int], displacements: Iterable[int]) -> Typemap:
    """Blocks of items, at displacements in bytes."""
    blocks = {length: repeated(base, length) for length in set(lengths)}
    return placed((blocks[length], at) for length, at in zip(lengths, displacements, strict=True))


def selected(base: Typemap, axes: Iterable[tuple[int, Sequence[range]]]) -> Typemap:
    """Part of an array. From the fastest axis on, `axes` has each one's length and the ranges that are taken of it."""
    for length, ranges in axes:
        taken = indexed(base, [len(span) for span in ranges], [span.start * base.extent for span in ranges])
        base = resized(taken, 0, length * base.extent)
    return base


def _round_up(number: int, unit: int) -> int:
    return number + -number % unit
