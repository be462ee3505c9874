"""`MPI.Op`: how a reduction combines two objects, or two buffers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..errors import ERR_OP, Error
from ..handles.base import Handle, predefine, wrap
from .buffer_specs import region_of, require_alike
from .buffers import Bytes, buffer
from .datatypes import Datatype
from .regions import Region


class Operator(NamedTuple):
    """The state of an `Op`."""

    name: str
    on_objects: Callable[[Any, Any], Any]
    on_arrays: Callable[[Any, Any], Any] | None = None
    kinds: str = ""
    """The kinds of dtype that it takes, as numpy's letters."""
    engine_name: str = ""
    """The engine's name for it, if the engine has it."""
    function: Callable[..., Any] | None = None
    """The program's function, for an op from `Op.Create`."""
    commutes: bool = True

    def dtype_for(self, like: Region) -> np.dtype[Any] | None:
        """The dtype in which a predefined op reduces this region, or None for a user-defined op."""
        if self.function:
            return None
        element = like.typemap.element
        if element is None or element.dtype is None or element.kind not in self.kinds:
            raise Error(ERR_OP, f"{self.name} is not defined for {like.datatype.name or 'this datatype'}")
        return element.dtype

    def fold(self, blocks: Sequence[Bytes], like: Region) -> Bytes:
        """The left fold of blocks that each hold the packed data of a region such as `like`."""
        if self.on_arrays:
            dtype = self.dtype_for(like)
            with np.errstate(all="ignore"):
                total = functools.reduce(self.on_arrays, (np.frombuffer(block, dtype) for block in blocks))
            return np.ascontiguousarray(total, dtype).view(np.uint8)
        assert self.function
        left = like.scratch(blocks[0])
        for block in blocks[1:] if like.count else ():
            right = like.scratch(block)
            self.function(buffer(left.from_origin()), buffer(right.from_origin()), wrap(Datatype, like.datatype))
            left = right
        return left.pack()


class Op(Handle, null_error=ERR_OP):
    """How a reduction combines two values. Calling it combines two objects. `Op(op)` returns another handle to `op`,
    and `Op()` a null one.

    >>> MPI.MAX(3, 4), comm.allreduce(3, MPI.PROD)
    (4, 9)
    """

    def __call__(self, x: Any, y: Any, /) -> Any:
        if self._state is None:
            raise ValueError("this Op is null, or has been freed")
        return self._state.on_objects(x, y)

    @classmethod
    def Create(cls, function: Callable[..., Any], commute: bool = False) -> Self:
        """Return an `Op` that calls `function` with a left value, a right value and a datatype. For buffers it must
        store the result in the right one. For objects the datatype is None, and it returns the result. `commute` is
        only recorded, since every reduction folds in rank order.

        >>> comm.allreduce(str(comm.rank), MPI.Op.Create(lambda left, right, datatype: left + right))
        '01'
        """
        return wrap(cls, Operator("own", lambda x, y: function(x, y, None), function=function, commutes=bool(commute)))

    def Is_commutative(self) -> bool:
        """Return whether the op is declared to commute.

        >>> MPI.SUM.Is_commutative()
        True
        """
        return bool(self._live().commutes)

    is_commutative = property(Is_commutative)

    @property
    def is_predefined(self) -> bool:
        """Whether it is one of the constants, such as `SUM`."""
        return self._predefined_name() is not None

    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        """Combine each item of `inbuf`, on the left, with that of `inoutbuf`, and store the result there.

        >>> MPI.SUM.Reduce_local(np.array([10, 10]), x)
        >>> x
        array([11, 12])
        """
        source, target = region_of(inbuf, False), region_of(inoutbuf, True)
        require_alike(source, target)
        target.unpack(self._live().fold([source.pack(), target.pack()], target))

    def _reduce_by_value(self) -> Any:
        return type(self).Create, (self._state.function, self._state.commutes)


def _located(beats: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """MINLOC or MAXLOC, for objects and for arrays. Of equal values, the lower index wins."""

    def on_objects(x: Any, y: Any) -> Any:
        (u, i), (v, j) = x, y
        return (u, i) if beats(u, v) else (v, j) if beats(v, u) or j < i else (u, i)

    def on_arrays(x: Any, y: Any) -> Any:
        second = beats(y["value"], x["value"]) | ((y["value"] == x["value"]) & (y["index"] < x["index"]))
        return np.where(second, y, x)

    return on_objects, on_arrays


def _predefine(name: str, *fields: Any, commutes: bool = True) -> Op:
    return predefine(name, Op, Operator(name, *fields)._replace(commutes=commutes))


OP_NULL = predefine("OP_NULL", Op)
SUM = _predefine("SUM", operator.add, np.add, "biufc", "sum")
PROD = _predefine("PROD", operator.mul, np.multiply, "biufc", "prod")
MAX = _predefine("MAX", lambda x, y: y if y > x else x, np.maximum, "biufc", "max")
MIN = _predefine("MIN", lambda x, y: y if y < x else x, np.minimum, "biufc", "min")
LAND = _predefine("LAND", lambda x, y: bool(x) and bool(y), np.logical_and, "biufc", "land")
LOR = _predefine("LOR", lambda x, y: bool(x) or bool(y), np.logical_or, "biufc", "lor")
LXOR = _predefine("LXOR", lambda x, y: bool(x) != bool(y), np.logical_xor, "biufc")
BAND = _predefine("BAND", operator.and_, np.bitwise_and, "biu", "band")
BOR = _predefine("BOR", operator.or_, np.bitwise_or, "biu", "bor")
BXOR = _predefine("BXOR", operator.xor, np.bitwise_xor, "biu", "bxor")
MAXLOC = _predefine("MAXLOC", *_located(operator.gt), "V")
MINLOC = _predefine("MINLOC", *_located(operator.lt), "V")
REPLACE = _predefine("REPLACE", lambda x, y: y, lambda x, y: y, "biufcV", commutes=False)
NO_OP = _predefine("NO_OP", lambda x, y: x, lambda x, y: x, "biufcV", commutes=False)
