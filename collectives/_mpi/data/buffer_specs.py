"""Reads mpi4py's buffer specifications: a buffer alone, or in a list with counts, displacements and a datatype."""

import operator
from itertools import accumulate
from typing import Any

from numpy import frombuffer, ndarray

from ..constants import BOTTOM
from ..handles.base import require_type, state_of, unwrap
from .buffers import Bytes, memory_of
from .datatypes import BY_CODE, Datatype
from .definitions import Definition, integers
from .predefined import definition_for
from .regions import Region


def as_array(spec: Any, blocks: int = 1) -> Any:
    """A plain array of the same memory and items, if the specification is as simple as `[x, 5, MPI.DOUBLE]`.

    Any other specification is returned as it is, for `region_of` to read.
    """
    if type(spec) is bytearray or type(spec) is bytes:
        return frombuffer(spec, "B")
    if (type(spec) is not list and type(spec) is not tuple) or not 2 <= len(spec) <= 3:
        return spec
    buf, datatype = spec[0], spec[-1]
    if type(datatype) is not Datatype or (definition := state_of(datatype)) is None or not definition.code:
        return spec
    dtype = definition.typemap.dtype
    if type(buf) is ndarray:
        if buf.dtype is dtype and len(spec) == 2:
            return buf
        if buf.dtype.hasobject:
            return spec
    if len(spec) == 3 and (type(spec[1]) is not int or spec[1] < 0):
        return spec
    try:
        return frombuffer(buf, dtype, spec[1] * blocks if len(spec) == 3 else -1)
    except (TypeError, ValueError, BufferError):
        return spec


def as_blocks(spec: Any, blocks: int) -> list[Any] | None:
    """The blocks of a v-call as slices of a plain array, or None if only `regions_of` can read the specification."""
    if (type(spec) is not list and type(spec) is not tuple) or not 2 <= len(spec) <= 4:
        return None
    array, counts = spec[0], spec[1]
    if len(spec) > 2:
        array = as_array((array, spec[-1]))
    if type(array) is not ndarray or not array.dtype.isnative:
        return None
    if array.ndim != 1:
        if not array.flags.forc:
            return None
        array = array.ravel("K")
    if type(counts) is ndarray:
        counts = counts.tolist()
    if type(counts) is not list or len(counts) != blocks:
        return None
    slices, stop = [], 0
    if len(spec) < 4 or spec[2] is None:
        for count in counts:
            if count < 0:
                return None
            slices.append(array[stop : (stop := stop + count)])
        return slices if stop <= len(array) else None
    for count, start in zip(counts, spec[2], strict=True):
        if count < 0 or start < 0 or start + count > len(array):
            return None
        slices.append(array[start : start + count])
    return slices


def region_of(spec: Any, writable: bool, blocks: int = 1) -> Region:
    """The region that a specification names. If it has `blocks` equal blocks, its count is that of one block."""
    buf, count, displacement, named = _fields(spec, (list, tuple))
    memory, datatype = _memory_and_datatype(buf, named, writable)
    if count is not None and operator.index(count) < 0:
        raise ValueError(f"the count is {count}, but it cannot be negative")
    origin = 0
    if displacement is not None and operator.index(displacement):
        origin = operator.index(displacement) * _extent(datatype)
        if not 0 <= origin <= (0 if memory is None else len(memory)):
            raise ValueError(f"the displacement {displacement} lies outside the buffer")
    if count is not None:
        return Region(memory, origin, operator.index(count) * blocks, datatype)
    count = _items_in(memory, origin, datatype)
    if blocks and count % blocks:
        raise ValueError(f"the buffer has {count} items, which do not divide into {blocks} equal blocks")
    return Region(memory, origin, count if blocks else 0, datatype)


def regions_of(spec: Any, writable: bool, blocks: int) -> list[Region]:
    """The blocks of a v-call."""
    buf, counts, displacements, named = _fields(spec, (tuple,))
    memory, datatype = _memory_and_datatype(buf, named, writable)
    if counts is None:
        each, extra = divmod(_items_in(memory, 0, datatype), blocks or 1)
        counts = [each + (block < extra) for block in range(blocks)]
    else:
        counts = one_each([counts] * blocks if _is_scalar(counts) else counts, "counts", blocks)
    if displacements is None:
        displacements = [0, *accumulate(counts)][:blocks]
    elif _is_scalar(displacements):
        displacements = [block * displacements for block in range(blocks)]
    starts, extent = one_each(displacements, "displacements", blocks), datatype.typemap.extent
    return [Region(memory, start * extent, count, datatype) for start, count in zip(starts, counts, strict=True)]


def typed_regions_of(spec: Any, writable: bool, blocks: int) -> list[Region]:
    """The blocks of a w-call, which each have a datatype and a displacement in bytes.

    In `[buffer, datatypes]`, each block is one item at the start of the buffer, and only its datatype places it.
    """
    if not isinstance(spec, list | tuple):
        raise TypeError("expected [buffer, counts, displacements, datatypes]")
    if not 2 <= len(spec) <= 4:
        raise ValueError(f"a buffer specification has 2 to 4 items, not {len(spec)}")
    buf, *middle, named = spec
    counts, starts = (None, None) if not middle else middle[0] if len(middle) == 1 else middle
    memory = None if buf is None or buf is BOTTOM else memory_of(buf, writable)[0]
    if memory is None and (counts is None or starts is None):
        raise ValueError("BOTTOM needs counts and displacements")
    if (counts is None) != (starts is None):
        raise TypeError("expected both counts and displacements, or neither")
    datatypes = [unwrap(datatype, Datatype) for datatype in named]
    if len(datatypes) != blocks:
        raise ValueError(f"expected {blocks} datatypes, not {len(datatypes)}")
    counts = one_each([1] * blocks if counts is None else counts, "counts", blocks)
    places = one_each([0] * blocks if starts is None else starts, "displacements", blocks)
    return [Region(memory, *block) for block in zip(places, counts, datatypes, strict=True)]


def require_alike(source: Region, target: Region, blocks: int = 1) -> None:
    """Check that a reduction's buffers have one type, and that `source` has `blocks` times the items of `target`."""
    ours, theirs = source.typemap, target.typemap
    if ours is not theirs and (ours.dtype is None or theirs.dtype is None or ours.dtype != theirs.dtype):
        names = (region.datatype.name or "a derived datatype" for region in (source, target))
        raise ValueError("the send buffer holds {}, but the receive buffer {}".format(*names))
    if source.count != target.count * blocks:
        raise ValueError(
            f"the send buffer has {source.count} items, but the receive buffer needs {target.count * blocks}"
        )


def one_each(values: Any, what: str, blocks: int) -> list[int]:
    """A list of exactly `blocks` integers. `what` names them in the error."""
    listed = integers(values)
    if len(listed) != blocks:
        raise ValueError(f"expected {blocks} {what}, not {len(listed)}")
    return listed


def _fields(spec: Any, pair_types: tuple[type, ...]) -> tuple[Any, Any, Any, Any]:
    """The buffer, count, displacement and datatype, with None for those that are left out."""
    if not isinstance(spec, list | tuple):
        return spec, None, None, None
    if len(spec) == 4:
        return tuple(spec)
    if len(spec) == 3:
        buf, count, datatype = spec
    elif len(spec) == 2:
        buf, count, datatype = (spec[0], None, spec[1]) if isinstance(spec[1], Datatype | str) else (*spec, None)
    else:
        raise ValueError(f"a buffer specification has 2 to 4 items, not {len(spec)}")
    pair: Any = count if isinstance(count, pair_types) and len(count) == 2 else (count, None)  # type: ignore[arg-type]
    return buf, pair[0], pair[1], datatype


def _memory_and_datatype(buf: Any, named: Any, writable: bool) -> tuple[Bytes | None, Definition]:
    memory, items = (None, "B") if buf is None or buf is BOTTOM else memory_of(buf, writable)
    if named is None:
        return memory, definition_for(items)
    datatype = BY_CODE[named] if isinstance(named, str) else named
    require_type(datatype, Datatype)
    if not datatype:
        raise ValueError("the datatype is null, or has been freed")
    return memory, state_of(datatype)


def _extent(datatype: Definition) -> int:
    if datatype.typemap.extent <= 0:
        raise ValueError(f"the datatype's extent is {datatype.typemap.extent}, so it cannot measure the buffer")
    return datatype.typemap.extent


def _items_in(memory: Bytes | None, origin: int, datatype: Definition) -> int:
    if memory is None or len(memory) == origin:
        return 0
    count, left = divmod(len(memory) - origin, _extent(datatype))
    if left:
        raise ValueError(
            f"the buffer's {len(memory) - origin} bytes are not a multiple of the extent {_extent(datatype)}"
        )
    return count


def _is_scalar(value: Any) -> bool:
    return not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0
