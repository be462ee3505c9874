"""`MPI.Datatype`: its measures, how its definition is read back, and packing."""

from functools import cache
from typing import Any, Self

import numpy as np

from .. import constants
from ..errors import ERR_ARG, ERR_TYPE, Error
from ..handles.attributes import delete_attributes
from ..handles.base import PREDEFINED, state_of, unwrap, wrap
from . import packing
from .constructors import Constructors
from .definitions import Definition, as_count
from .typemaps import Typemap

BY_CODE: dict[str, "Datatype"] = {}
"""The predefined types by numpy's and `struct`'s codes. `predefined.py` fills it."""


_COMBINERS = {name.removeprefix("COMBINER_"): value for name, value in vars(constants).items() if "COMBINER_" in name}


def typemap_of(datatype: "Datatype") -> Typemap:
    definition: Definition = unwrap(datatype, Datatype)
    return definition.typemap


class Datatype(Constructors, null_error=ERR_TYPE):
    """The types and places of the data in one item of a buffer. `Datatype(datatype)` returns another handle to
    `datatype`, and `Datatype()` a null one.

    In a constructor, an item is one of the datatype that it is called on. No call communicates.

    >>> every_other = MPI.DOUBLE.Create_vector(3, 1, 2)
    >>> every_other.size, every_other.extent
    (24, 40)
    """

    def Get_size(self) -> int:
        """Return the bytes of data in one item, without its gaps.

        >>> MPI.DOUBLE.Get_size()
        8
        """
        return typemap_of(self).size

    def Get_extent(self) -> tuple[int, int]:
        """Return the lower bound, and the distance from one item to the next, in bytes.

        >>> MPI.INT.Create_vector(2, 1, 3).Get_extent()
        (0, 16)
        """
        return typemap_of(self).lb, typemap_of(self).extent

    def Get_true_extent(self) -> tuple[int, int]:
        """Return where the data begins and how many bytes it spans, whatever the padding and resizing.

        >>> MPI.INT.Create_resized(0, 16).Get_true_extent()
        (0, 4)
        """
        return typemap_of(self).true_lb, typemap_of(self).true_extent

    size = property(Get_size)
    lb = property(lambda self: self.Get_extent()[0], doc="The lower bound in bytes.")
    extent = property(lambda self: typemap_of(self).extent, doc="The bytes from one item to the next.")
    ub = property(lambda self: sum(self.Get_extent()), doc="The upper bound in bytes.")
    true_lb = property(lambda self: self.Get_true_extent()[0], doc="Where the data begins, in bytes.")
    true_extent = property(lambda self: self.Get_true_extent()[1], doc="The bytes that the data spans.")
    true_ub = property(lambda self: sum(self.Get_true_extent()), doc="Where the data ends, in bytes.")

    def Commit(self) -> Self:
        """Return this datatype. Here a datatype can be used as soon as it is made.

        >>> pair = MPI.INT.Create_contiguous(2).Commit()
        """
        self._live()
        return self

    def _release(self) -> None:
        delete_attributes(self)

    # Predefined types that are found by a property.

    @classmethod
    def Get_value_index(cls, value: "Datatype", index: "Datatype") -> Self:
        """Return the predefined pair of a `value` and an `index`, as `MINLOC` takes, or a null datatype if there is
        none.

        >>> MPI.Datatype.Get_value_index(MPI.DOUBLE, MPI.INT) == MPI.DOUBLE_INT
        True
        """
        wanted = [typemap_of(value), typemap_of(index)]
        for handle in PREDEFINED.values():
            if isinstance(handle, Datatype) and handle and [part for part, _ in typemap_of(handle).parts] == wanted:
                return wrap(cls, state_of(handle))
        return wrap(cls, None)

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        """Return the predefined datatype of `typeclass` that has `size` bytes.

        >>> MPI.Datatype.Match_size(MPI.TYPECLASS_REAL, 8) == MPI.REAL8
        True
        """
        names = ("REAL", "INTEGER", "COMPLEX", "LOGICAL")
        found = (
            PREDEFINED.get(f"{name}{size}") for name in names if getattr(constants, f"TYPECLASS_{name}") == typeclass
        )
        if not (handle := next(found, None)):
            raise Error(ERR_ARG, f"no type of the class {typeclass} has {size} bytes")
        return wrap(cls, state_of(handle))

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        """Return the smallest integer datatype that holds `r` decimal digits.

        >>> MPI.Datatype.Create_f90_integer(9).size
        4
        """
        return wrap(cls, _fortran_type("F90_INTEGER", "bhil", None, r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        """Return the smallest real datatype with a precision of `p` decimal digits and decimal exponents up to `r`.

        >>> MPI.Datatype.Create_f90_real(15, 300).size
        8
        """
        return wrap(cls, _fortran_type("F90_REAL", "fdg", p, r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        """Return the smallest complex datatype with a precision of `p` decimal digits and decimal exponents up to `r`.

        >>> MPI.Datatype.Create_f90_complex(6, 30).size
        8
        """
        return wrap(cls, _fortran_type("F90_COMPLEX", "FDG", p, r))

    @classmethod
    def fromcode(cls, code: str) -> "Datatype":
        """Return the predefined datatype for `code`, one of numpy's or `struct`'s type codes.

        >>> MPI.Datatype.fromcode("d") == MPI.DOUBLE
        True
        """
        if code not in BY_CODE:
            raise ValueError(f"no datatype has the code {code!r}")
        return BY_CODE[code]

    def tocode(self) -> str:
        """Return numpy's letter for this datatype. If it has none, raise ValueError.

        >>> MPI.DOUBLE.tocode()
        'd'
        """
        if not (self and self._state.code):
            raise ValueError("this datatype has no code")
        return str(self._state.code)

    @property
    def typechar(self) -> str:
        """Numpy's letter for this datatype, or "V" if it has none."""
        return (self._state.code or "V") if self else "\0"

    @property
    def typestr(self) -> str:
        """Numpy's kind and size for this datatype, such as "f8"."""
        code = self.typechar
        return {"\0": "", "c": "S1", "U": "U1"}[code] if code in "\0cU" else f"{np.dtype(code).kind}{self.extent}"

    # Reading a definition back.

    @property
    def combiner(self) -> int:
        """The `COMBINER_` constant of the constructor that made it."""
        return int(_COMBINERS[self._live().combiner])

    @property
    def is_named(self) -> bool:
        """Whether it is one of the constants, such as `INT`."""
        return bool(self._live().combiner == "NAMED")

    @property
    def is_predefined(self) -> bool:
        """Whether it is null, named, or from one of the `Create_f90_` calls."""
        return self._state is None or self._state.predefined

    def decode(self) -> tuple["Datatype", str, dict[str, Any]]:
        """Return the datatype that this one was made from, the name of its combiner, and the constructor's arguments.

        >>> MPI.INT.Create_contiguous(3).decode()[1:]
        ('CONTIGUOUS', {'count': 3})
        """
        definition = self._live()
        if definition.combiner == "NAMED":
            return self, "NAMED", {}
        arguments = {key: list(value) if type(value) is list else value for key, value in definition.arguments.items()}
        if "datatypes" in arguments:
            arguments["datatypes"] = list(map(copy_of, arguments["datatypes"]))
        return copy_of(definition.base), definition.combiner, arguments

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list["Datatype"]]:
        """Return the constructor's integers, addresses, large counts (always none) and datatypes. A named datatype
        raises `MPI.Exception`.

        >>> MPI.INT.Create_hvector(2, 1, 12).Get_contents()[:2]
        ([2, 1], [12])
        """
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
        """Return the lengths of the four lists of `Get_contents`, and the combiner.

        >>> MPI.INT.Create_contiguous(3).Get_envelope() == (1, 0, 0, 1, MPI.COMBINER_CONTIGUOUS)
        True
        """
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
        """Copy the items of `inbuf`, without their gaps, into `outbuf` at the byte `position`. Return the position
        after them. `comm` is ignored.

        >>> MPI.LONG.Pack(x, bytearray(100), 0, comm)
        16
        """
        return packing.pack(self._live(), inbuf, outbuf, position)

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: Any) -> int:
        """Fill the items of `outbuf` from `inbuf` at the byte `position`, and return the position after them. `comm` is
        ignored.

        >>> MPI.LONG.Unpack(x.tobytes(), 0, y, comm), y
        (16, array([1, 2]))
        """
        return packing.unpack(self._live(), inbuf, position, outbuf)

    def Pack_size(self, count: int, comm: Any) -> int:
        """Return how many bytes `Pack` writes for `count` items. `comm` is ignored.

        >>> MPI.DOUBLE.Pack_size(3, comm)
        24
        """
        return as_count(count) * self.Get_size()

    def Pack_external(self, datarep: str, inbuf: Any, outbuf: Any, position: int) -> int:
        """Copy the items of `inbuf` into `outbuf` at the byte `position`, in the portable form `datarep`, which must be
        "external32". Return the position after them.

        >>> MPI.SHORT.Pack_external("external32", np.array([1], "h"), packed := bytearray(2), 0), list(packed)
        (2, [0, 1])
        """
        return packing.pack(self._live(), inbuf, outbuf, position, datarep)

    def Unpack_external(self, datarep: str, inbuf: Any, position: int, outbuf: Any) -> int:
        """Fill the items of `outbuf` from `inbuf` at the byte `position`, and return the position after them. `datarep`
        must be "external32".

        >>> MPI.SHORT.Unpack_external("external32", bytes([0, 1]), 0, out := np.zeros(1, "h")), out.tolist()
        (2, [1])
        """
        return packing.unpack(self._live(), inbuf, position, outbuf, datarep)

    def Pack_external_size(self, datarep: str, count: int) -> int:
        """Return how many bytes `count` items take in `datarep`, which must be "external32".

        >>> MPI.DOUBLE.Pack_external_size("external32", 3)
        24
        """
        return as_count(count) * packing.external_size(typemap_of(self), datarep)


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
