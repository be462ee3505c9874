"""The calls that derive one datatype from others."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from ..constants import DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG, DISTRIBUTE_NONE, ORDER_C, ORDER_F
from ..errors import ERR_ARG, Error
from ..handles.attributes import Attributed, copy_attributes
from ..handles.base import state_of, unwrap, wrap
from . import typemaps
from .definitions import Definition, as_count, integer, integers
from .typemaps import Typemap


class Constructors(Attributed):
    def _derive(self, typemap: Typemap, combiner: str, **arguments: Any) -> Self:
        return wrap(type(self), Definition(typemap, combiner, self._state, arguments))

    def Dup(self) -> Self:
        """Return a new datatype with the same layout, and with the attributes whose keys copy them.

        >>> MPI.INT.Dup().size
        4
        """
        made = self._derive(self._live().typemap, "DUP")
        state_of(made).code = self._state.code
        copy_attributes(self, state_of(made))
        return made

    def Create_contiguous(self, count: int) -> Self:
        """Return a datatype of `count` items in a row.

        >>> MPI.INT.Create_contiguous(3).size
        12
        """
        count = as_count(count)
        return self._derive(typemaps.repeated(self._live().typemap, count), "CONTIGUOUS", count=count)

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        """Return a datatype of `count` blocks of `blocklength` items, which start `stride` items apart.

        >>> comm.Sendrecv([np.arange(4), 1, MPI.LONG.Create_vector(2, 1, 3)], peer, recvbuf=y)
        >>> y
        array([0, 3])
        """
        return self._vector(
            "VECTOR", as_count(count), as_count(blocklength), integer(stride), self._live().typemap.extent
        )

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        """Return a datatype of `count` blocks of `blocklength` items, which start `stride` bytes apart.

        >>> MPI.INT.Create_hvector(2, 1, 12).extent
        16
        """
        return self._vector("HVECTOR", as_count(count), as_count(blocklength), integer(stride), 1)

    def _vector(self, combiner: str, count: int, blocklength: int, stride: int, unit: int) -> Self:
        block = typemaps.repeated(self._live().typemap, blocklength)
        typemap = typemaps.repeated(block, count if blocklength else 0, stride * unit)
        return self._derive(typemap, combiner, count=count, blocklength=blocklength, stride=stride)

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        """Return a datatype of blocks with `blocklengths` items, at `displacements` in items.

        >>> MPI.INT.Create_indexed([1, 2], [0, 3]).extent
        20
        """
        return self._indexed("INDEXED", displacements, self._live().typemap.extent, blocklengths=_counts(blocklengths))

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        """Return a datatype of blocks with `blocklengths` items, at `displacements` in bytes.

        >>> MPI.INT.Create_hindexed([1, 2], [0, 12]).extent
        20
        """
        return self._indexed("HINDEXED", displacements, 1, blocklengths=_counts(blocklengths))

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        """Return a datatype of blocks that all have `blocklength` items, at `displacements` in items.

        >>> MPI.INT.Create_indexed_block(2, [0, 3]).extent
        20
        """
        return self._indexed(
            "INDEXED_BLOCK", displacements, self._live().typemap.extent, blocklength=as_count(blocklength)
        )

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        """Return a datatype of blocks that all have `blocklength` items, at `displacements` in bytes.

        >>> MPI.INT.Create_hindexed_block(2, [0, 12]).extent
        20
        """
        return self._indexed("HINDEXED_BLOCK", displacements, 1, blocklength=as_count(blocklength))

    def _indexed(self, combiner: str, displacements: Sequence[int], unit: int, **blocks: Any) -> Self:
        places = integers(displacements)
        lengths = blocks["blocklengths"] if "blocklengths" in blocks else [blocks["blocklength"]] * len(places)
        _require_same_length(blocklengths=lengths, displacements=places)
        typemap = typemaps.indexed(self._live().typemap, lengths, [place * unit for place in places])
        return self._derive(typemap, combiner, **blocks, displacements=places)

    @classmethod
    def Create_struct(
        cls, blocklengths: Sequence[int], displacements: Sequence[int], datatypes: Sequence["Constructors"]
    ) -> Self:
        """Return a datatype of blocks with `blocklengths` items of `datatypes`, at `displacements` in bytes. Its extent
        is padded to its alignment, unless all members are one datatype.

        >>> record = MPI.Datatype.Create_struct([1, 1], [0, 8], [MPI.DOUBLE, MPI.INT])
        >>> record.size, record.extent
        (12, 16)
        """
        lengths, places = _counts(blocklengths), integers(displacements)
        members = [unwrap(datatype, cls._family) for datatype in datatypes]
        arguments = {"blocklengths": lengths, "displacements": places, "datatypes": members}
        _require_same_length(**arguments)
        blocks = [typemaps.repeated(member.typemap, length) for member, length in zip(members, lengths, strict=True)]
        # As in MPICH, a struct of one datatype is not padded, so that an extent from `Create_resized` holds.
        layout = typemaps.struct if len(set(members)) > 1 else typemaps.placed
        return wrap(cls, Definition(layout(zip(blocks, places, strict=True)), "STRUCT", None, arguments))

    def Create_subarray(
        self, sizes: Sequence[int], subsizes: Sequence[int], starts: Sequence[int], order: int = ORDER_C
    ) -> Self:
        """Return a datatype of the box of shape `subsizes` at `starts`, in an array of shape `sizes` that is laid out
        in `order`. Its extent is the whole array's.

        >>> column = MPI.LONG.Create_subarray([2, 2], [2, 1], [0, 1])
        >>> comm.Sendrecv([np.arange(4), 1, column], peer, recvbuf=y)
        >>> y
        array([1, 3])
        """
        arguments = {"sizes": _counts(sizes), "subsizes": _counts(subsizes), "starts": _counts(starts)}
        _require_same_length(**arguments)
        axes = [(size, [range(start, start + length)]) for size, length, start in zip(*arguments.values(), strict=True)]
        if any(taken.stop > size for size, (taken,) in axes):
            raise Error(ERR_ARG, f"the subarray does not lie within the array: {arguments}")
        return self._derive(self._selected(axes, order), "SUBARRAY", **arguments, order=order)

    def Create_darray(
        self,
        size: int,
        rank: int,
        gsizes: Sequence[int],
        distribs: Sequence[int],
        dargs: Sequence[int],
        psizes: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        """Return a datatype of the part that `rank` of `size` processes owns, in an array of shape `gsizes` that is
        laid out in `order`. For each axis, `psizes` has the number of processes, `distribs` a `DISTRIBUTE_` constant,
        and `dargs` the length of a block or `DISTRIBUTE_DFLT_DARG`.

        >>> odd = MPI.LONG.Create_darray(2, 1, [4], [MPI.DISTRIBUTE_CYCLIC], [1], [2])
        >>> comm.Sendrecv([np.arange(4), 1, odd], peer, recvbuf=y)
        >>> y
        array([1, 3])
        """
        lists = {"gsizes": gsizes, "distribs": distribs, "dargs": dargs, "psizes": psizes}
        arguments = {name: integers(values) for name, values in lists.items()}
        _require_same_length(**arguments)
        if math.prod(psizes) != size or not 0 <= rank < size:
            raise Error(ERR_ARG, f"rank {rank} of {size} has no place in a grid of {list(psizes)}")
        coords = map(int, np.unravel_index(rank, psizes))
        axes = [(axis[0], _owned_ranges(*axis)) for axis in zip(*arguments.values(), coords, strict=True)]
        return self._derive(self._selected(axes, order), "DARRAY", size=size, rank=rank, **arguments, order=order)

    def _selected(self, axes: list[tuple[int, list[range]]], order: int) -> Typemap:
        if order not in (ORDER_C, ORDER_F):
            raise Error(ERR_ARG, f"order is {order!r}, but it must be ORDER_C or ORDER_FORTRAN")
        return typemaps.selected(self._live().typemap, axes[::-1] if order == ORDER_C else axes)

    def Create_resized(self, lb: int, extent: int) -> Self:
        """Return a datatype of the same data, with the lower bound `lb` and with `extent`, both in bytes.

        >>> MPI.INT.Create_resized(0, 16).Get_extent()
        (0, 16)
        """
        lb, extent = integer(lb), integer(extent)
        return self._derive(typemaps.resized(self._live().typemap, lb, extent), "RESIZED", lb=lb, extent=extent)

    Create_dup, Resized = Dup, Create_resized


def _counts(values: Iterable[Any]) -> list[int]:
    return list(map(as_count, values))


def _require_same_length(**lists: Any) -> None:
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError("the lengths differ: " + ", ".join(f"{name} has {len(item)}" for name, item in lists.items()))


def _owned_ranges(length: int, distribution: int, block: int, processes: int, coord: int) -> list[range]:
    """The ranges of one axis of a distributed array that a process has."""
    defaults = {DISTRIBUTE_NONE: length, DISTRIBUTE_BLOCK: -(-length // processes), DISTRIBUTE_CYCLIC: 1}
    if distribution not in defaults:
        raise Error(ERR_ARG, f"{distribution} is not a distribution")
    if block == DISTRIBUTE_DFLT_DARG or distribution == DISTRIBUTE_NONE:
        block = max(1, defaults[distribution])
    if block < max(1, defaults[distribution]):
        raise Error(ERR_ARG, f"blocks of {block} on {processes} processes do not cover {length} items")
    return [range(start, min(start + block, length)) for start in range(coord * block, length, processes * block)]
