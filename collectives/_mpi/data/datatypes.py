"""`MPI.Datatype`: its constructors, and how each can be read back."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from .. import constants
from ..constants import DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG, DISTRIBUTE_NONE, ORDER_C, ORDER_F
from ..errors import ERR_ARG, ERR_COUNT, ERR_TYPE, Error
from ..handles.attributes import Attributed, copy_attributes, delete_attributes
from ..handles.base import PREDEFINED, state_of, unwrap, wrap
from . import packing, typemaps
from .typemaps import Typemap

BY_CODE: dict[str, "Datatype"] = {}
"""The predefined types by numpy's and `struct`'s codes. `predefined.py` fills it."""


_COMBINERS = {name.removeprefix("COMBINER_"): value for name, value in vars(constants).items() if "COMBINER_" in name}
_PREDEFINED = frozenset(("NAMED", "F90_INTEGER", "F90_REAL", "F90_COMPLEX"))


class Definition:
    """The state of a datatype. `arguments` are its constructor's, and `code` is numpy's letter for it, if any."""

    def __init__(
        self,
        typemap: Typemap,
        combiner: str = "NAMED",
        base: "Definition | None" = None,
        arguments: dict[str, Any] | None = None,
        name: str = "",
        code: str = "",
    ) -> None:
        self.typemap, self.combiner, self.base, self.arguments = typemap, combiner, base, arguments
        self.name, self.code, self.predefined = name, code, combiner in _PREDEFINED
        self.attributes: dict[int, Any] = {}


def typemap_of(datatype: "Datatype") -> Typemap:
    definition: Definition = unwrap(datatype, Datatype)
    return definition.typemap


class Datatype(Attributed, null_error=ERR_TYPE):
    def Get_size(self) -> int:
        return typemap_of(self).size

    def Get_extent(self) -> tuple[int, int]:
        return typemap_of(self).lb, typemap_of(self).extent

    def Get_true_extent(self) -> tuple[int, int]:
        return typemap_of(self).true_lb, typemap_of(self).true_extent

    size = property(Get_size)
    lb = property(lambda self: self.Get_extent()[0])
    extent = property(lambda self: typemap_of(self).extent)
    ub = property(lambda self: sum(self.Get_extent()))
    true_lb = property(lambda self: self.Get_true_extent()[0])
    true_extent = property(lambda self: self.Get_true_extent()[1])
    true_ub = property(lambda self: sum(self.Get_true_extent()))

    # Constructors.

    def _derive(self, typemap: Typemap, combiner: str, **arguments: Any) -> Self:
        return wrap(type(self), Definition(typemap, combiner, self._state, arguments))

    def Dup(self) -> Self:
        made = self._derive(typemap_of(self), "DUP")
        state_of(made).code = self._state.code
        copy_attributes(self, state_of(made))
        return made

    def Create_contiguous(self, count: int) -> Self:
        count = _count(count)
        return self._derive(typemaps.repeated(typemap_of(self), count), "CONTIGUOUS", count=count)

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._vector("VECTOR", _count(count), _count(blocklength), integer(stride), self.extent)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._vector("HVECTOR", _count(count), _count(blocklength), integer(stride), 1)

    def _vector(self, combiner: str, count: int, blocklength: int, stride: int, unit: int) -> Self:
        block = typemaps.repeated(typemap_of(self), blocklength)
        typemap = typemaps.repeated(block, count if blocklength else 0, stride * unit)
        return self._derive(typemap, combiner, count=count, blocklength=blocklength, stride=stride)

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._indexed("INDEXED", displacements, self.extent, blocklengths=_counts(blocklengths))

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._indexed("HINDEXED", displacements, 1, blocklengths=_counts(blocklengths))

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        return self._indexed("INDEXED_BLOCK", displacements, self.extent, blocklength=_count(blocklength))

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        return self._indexed("HINDEXED_BLOCK", displacements, 1, blocklength=_count(blocklength))

    def _indexed(self, combiner: str, displacements: Sequence[int], unit: int, **blocks: Any) -> Self:
        places = integers(displacements)
        lengths = blocks["blocklengths"] if "blocklengths" in blocks else [blocks["blocklength"]] * len(places)
        _require_same_length(blocklengths=lengths, displacements=places)
        typemap = typemaps.indexed(typemap_of(self), lengths, [place * unit for place in places])
        return self._derive(typemap, combiner, **blocks, displacements=places)

    @classmethod
    def Create_struct(
        cls, blocklengths: Sequence[int], displacements: Sequence[int], datatypes: Sequence["Datatype"]
    ) -> Self:
        lengths, places = _counts(blocklengths), integers(displacements)
        members = [unwrap(datatype, Datatype) for datatype in datatypes]
        arguments = {"blocklengths": lengths, "displacements": places, "datatypes": members}
        _require_same_length(**arguments)
        blocks = [typemaps.repeated(member.typemap, length) for member, length in zip(members, lengths, strict=True)]
        # As in MPICH, a struct of one datatype is not padded, so that an extent from `Create_resized` holds.
        layout = typemaps.struct if len(set(members)) > 1 else typemaps.placed
        return wrap(cls, Definition(layout(zip(blocks, places, strict=True)), "STRUCT", None, arguments))

    def Create_subarray(
        self, sizes: Sequence[int], subsizes: Sequence[int], starts: Sequence[int], order: int = ORDER_C
    ) -> Self:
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
        return typemaps.selected(typemap_of(self), axes[::-1] if order == ORDER_C else axes)

    def Create_resized(self, lb: int, extent: int) -> Self:
        lb, extent = integer(lb), integer(extent)
        return self._derive(typemaps.resized(typemap_of(self), lb, extent), "RESIZED", lb=lb, extent=extent)

    Create_dup, Resized = Dup, Create_resized

    def Commit(self) -> Self:
        """A datatype can be used as soon as it is made."""
        self._live()
        return self

    def _release(self) -> None:
        delete_attributes(self)

    # Predefined types that are found by a property.

    @classmethod
    def Get_value_index(cls, value: "Datatype", index: "Datatype") -> Self:
        wanted = [typemap_of(value), typemap_of(index)]
        for handle in PREDEFINED.values():
            if isinstance(handle, Datatype) and handle and [part for part, _ in typemap_of(handle).parts] == wanted:
                return wrap(cls, state_of(handle))
        return wrap(cls, None)

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        names = ("REAL", "INTEGER", "COMPLEX", "LOGICAL")
        found = (
            PREDEFINED.get(f"{name}{size}") for name in names if getattr(constants, f"TYPECLASS_{name}") == typeclass
        )
        if not (handle := next(found, None)):
            raise Error(ERR_ARG, f"no type of the class {typeclass} has {size} bytes")
        return wrap(cls, state_of(handle))

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        return wrap(cls, _fortran_type("F90_INTEGER", "bhil", None, r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        return wrap(cls, _fortran_type("F90_REAL", "fdg", p, r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        return wrap(cls, _fortran_type("F90_COMPLEX", "FDG", p, r))

    @classmethod
    def fromcode(cls, code: str) -> "Datatype":
        if code not in BY_CODE:
            raise ValueError(f"no datatype has the code {code!r}")
        return BY_CODE[code]

    def tocode(self) -> str:
        if not (self and self._state.code):
            raise ValueError("this datatype has no code")
        return str(self._state.code)

    @property
    def typechar(self) -> str:
        return (self._state.code or "V") if self else "\0"

    @property
    def typestr(self) -> str:
        code = self.typechar
        return {"\0": "", "c": "S1", "U": "U1"}[code] if code in "\0cU" else f"{np.dtype(code).kind}{self.extent}"

    # Reading a definition back.

    @property
    def combiner(self) -> int:
        return int(_COMBINERS[self._live().combiner])

    @property
    def is_named(self) -> bool:
        return bool(self._live().combiner == "NAMED")

    @property
    def is_predefined(self) -> bool:
        return self._state is None or self._state.predefined

    def decode(self) -> tuple["Datatype", str, dict[str, Any]]:
        definition = self._live()
        if definition.combiner == "NAMED":
            return self, "NAMED", {}
        arguments = {key: list(value) if type(value) is list else value for key, value in definition.arguments.items()}
        if "datatypes" in arguments:
            arguments["datatypes"] = list(map(copy_of, arguments["datatypes"]))
        return copy_of(definition.base), definition.combiner, arguments

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list["Datatype"]]:
        """The constructor's integers, addresses, large counts and datatypes."""
        if self.is_named:
            raise Error(ERR_TYPE, "a named datatype has no contents")
        base, combiner, arguments = self.decode()
        datatypes = arguments.pop("datatypes", [base] if base else [])
        in_bytes = ("stride", "displacements") if combiner[0] == "H" or combiner == "STRUCT" else ("lb", "extent")
        numbers: list[int] = []
        addresses: list[int] = []
        if lists := [value for value in arguments.values() if type(value) is list]:
            numbers += [arguments.pop(name) for name in ("size", "rank") if name in arguments] + [len(lists[0])]
        for name, value in arguments.items():
            (addresses if name in in_bytes else numbers).extend(value if type(value) is list else [value])
        return numbers, addresses, [], datatypes

    def Get_envelope(self) -> tuple[int, ...]:
        contents: Any = ([], [], [], []) if self.is_named else self.Get_contents()
        return *map(len, contents), self.combiner

    contents = property(Get_contents)
    envelope = property(Get_envelope)

    def _reduce_by_value(self) -> Any:
        base, combiner, arguments = self.decode()
        if combiner == "STRUCT":  # members that are one datatype must stay one, since that decides the padding
            members = self._state.arguments["datatypes"]
            copies = dict(zip(members, arguments["datatypes"], strict=True))
            arguments["datatypes"] = [copies[member] for member in members]
        return _rebuild, (base, combiner, arguments)

    # Packing.

    def Pack(self, inbuf: Any, outbuf: Any, position: int, comm: Any) -> int:
        return packing.pack(self._live(), inbuf, outbuf, position)

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: Any) -> int:
        return packing.unpack(self._live(), inbuf, position, outbuf)

    def Pack_size(self, count: int, comm: Any) -> int:
        return _count(count) * self.Get_size()

    def Pack_external(self, datarep: str, inbuf: Any, outbuf: Any, position: int) -> int:
        return packing.pack(self._live(), inbuf, outbuf, position, datarep)

    def Unpack_external(self, datarep: str, inbuf: Any, position: int, outbuf: Any) -> int:
        return packing.unpack(self._live(), inbuf, position, outbuf, datarep)

    def Pack_external_size(self, datarep: str, count: int) -> int:
        return _count(count) * packing.external_size(typemap_of(self), datarep)


def integer(value: Any) -> int:
    """For a single rank, tag or count, mpi4py takes any number, such as `rank / 2` or a numpy bool."""
    return int(value) if isinstance(value, float | np.floating | np.bool_) else int(operator.index(value))


def integers(values: Iterable[Any]) -> list[int]:
    return list(map(operator.index, values))


def _count(value: Any) -> int:
    if value < 0:
        raise Error(ERR_COUNT, f"a count or length is {value}")
    return integer(value)


def _counts(values: Iterable[Any]) -> list[int]:
    return list(map(_count, values))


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


@cache
def _fortran_type(combiner: str, codes: str, p: int | None, r: int) -> Definition:
    """The smallest of the types `codes` with `p` decimal digits and a decimal exponent of `r`."""
    for code in codes:
        limits: Any = np.iinfo(code) if p is None else np.finfo(code)
        if r <= np.log10(limits.max) and (p is None or p <= limits.precision):
            arguments = {"r": r} if p is None else {"p": p, "r": r}
            return Definition(typemap_of(BY_CODE[code]), combiner, None, arguments, code=code)
    raise Error(ERR_ARG, f"no type has the precision {p} and the range {r}")


def copy_of(old: Definition | None) -> Datatype:
    """A handle to a copy of a definition, which the program may free without harm to the original."""
    if old is None or old.predefined:
        return wrap(Datatype, old)
    return wrap(Datatype, Definition(old.typemap, old.combiner, old.base, old.arguments, old.name, old.code))


def _rebuild(base: Datatype, combiner: str, arguments: dict[str, Any]) -> Datatype:
    made: Datatype = getattr(base, f"Create_{combiner.lower()}")(**arguments)
    return made


def _typecode(datatype: Datatype) -> str | None:
    """`mpi4py.util.dtlib` calls this and `_typealign`."""
    return (state_of(datatype).code or None) if datatype and datatype.is_predefined else None


def _typealign(datatype: Datatype) -> int | None:
    return typemap_of(datatype).alignment if datatype and datatype.is_predefined else None
