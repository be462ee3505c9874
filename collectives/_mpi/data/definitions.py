"""The state of a datatype, and how the layer reads arguments that are numbers."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import ERR_COUNT, Error
from .typemaps import Typemap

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


def integer(value: Any) -> int:
    """For a single rank, tag or count, mpi4py takes any number, such as `rank / 2` or a numpy bool."""
    return int(value) if isinstance(value, float | np.floating | np.bool_) else int(operator.index(value))


def integers(values: Iterable[Any]) -> list[int]:
    return list(map(operator.index, values))


def as_count(value: Any) -> int:
    if value < 0:
        raise Error(ERR_COUNT, f"a count or length is {value}")
    return integer(value)
