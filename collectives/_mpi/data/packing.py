"""`Pack` and `Unpack`, in this machine's representation and in external32."""

from typing import Any

import numpy as np

from ..errors import ERR_ARG, ERR_CONVERSION, ERR_TRUNCATE, ERR_UNSUPPORTED_DATAREP, Error
from .buffers import Bytes, memory_of
from .regions import Region
from .typemaps import Typemap

_HAS_X87_FLOATS = np.finfo(np.longdouble).nmant == 63


def pack(datatype: Any, inbuf: Any, outbuf: Any, position: int, datarep: str | None = None) -> int:
    region = _whole(inbuf, False, datatype)
    data = region.pack() if datarep is None else _convert(region.pack(), region, datarep, outward=True)
    _bytes_at(outbuf, True, position, len(data))[:] = data
    return position + len(data)


def unpack(datatype: Any, inbuf: Any, position: int, outbuf: Any, datarep: str | None = None) -> int:
    region = _whole(outbuf, True, datatype)
    nbytes = region.nbytes if datarep is None else region.count * external_size(region.typemap, datarep)
    data = _bytes_at(inbuf, False, position, nbytes)
    region.unpack(data if datarep is None else _convert(data, region, datarep, outward=False))
    return position + nbytes


def external_size(typemap: Typemap, datarep: str) -> int:
    if datarep != "external32":
        raise Error(ERR_UNSUPPORTED_DATAREP, f"datarep is {datarep!r}, but the only one is 'external32'")
    return sum(np.dtype(basic.external).itemsize * count for basic, count in typemap.signature)


def _whole(buf: Any, writable: bool, datatype: Any) -> Region:
    memory, extent = memory_of(buf, writable)[0], datatype.typemap.extent
    return Region(memory, 0, len(memory) // extent if extent > 0 else 0, datatype)


def _bytes_at(buf: Any, writable: bool, position: int, nbytes: int) -> Bytes:
    memory = memory_of(buf, writable)[0]
    if position < 0:
        raise Error(ERR_ARG, f"position is {position}")
    if position + nbytes > len(memory):
        raise Error(
            ERR_TRUNCATE, f"{nbytes} bytes from position {position} pass the end of the {len(memory)} there are"
        )
    return memory[position : position + nbytes]


def _convert(data: Bytes, region: Region, datarep: str, outward: bool) -> Bytes:
    if not external_size(region.typemap, datarep) * region.count:
        return data
    items, at, columns = data.reshape(region.count, -1), 0, []
    for basic, count in region.typemap.signature:
        assert basic.dtype is not None and basic.external is not None
        old, new = (basic.dtype, basic.external) if outward else (basic.external, basic.dtype)
        values = np.ascontiguousarray(items[:, at : at + count * old.itemsize]).ravel().view(old)
        at += count * old.itemsize
        if old.char in "gG" and _HAS_X87_FLOATS:
            converted = _x87_to_quad(values) if outward else _quad_to_x87(values)
        else:
            converted = values.astype(new)
            if new.itemsize < old.itemsize and (converted != values).any():
                raise Error(ERR_CONVERSION, f"a value does not fit the {new.itemsize} bytes that it has in external32")
        columns.append(converted.view(np.uint8).reshape(region.count, -1))
    return np.hstack(columns).ravel()


# Both formats have a sign and 15 bits of exponent. The x87 spells out the 1 before the fraction, and quad does not.
_X87 = np.dtype({"names": ["fraction", "exponent"], "formats": ["<u8", "<u2"], "itemsize": 16})
_QUAD = np.dtype({"names": ["exponent", "fraction"], "formats": [">u2", ">u8"], "itemsize": 16})


def _x87_to_quad(values: Any) -> Any:
    old = values.view(_X87)
    new = np.zeros(len(old), _QUAD)
    new["exponent"], new["fraction"] = old["exponent"], old["fraction"] << 1
    return new


def _quad_to_x87(values: Any) -> Any:
    old = values.view(_QUAD)
    new = np.zeros(len(old), _X87)
    leading_one = (old["exponent"] & 0x7FFF != 0).astype(np.uint64) << 63
    new["exponent"], new["fraction"] = old["exponent"], old["fraction"] >> 1 | leading_one
    return new
