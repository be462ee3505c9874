"""Any object's memory as an array of bytes, and `MPI.buffer`."""

import operator
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..constants import BOTTOM
from . import dlpack

Bytes = NDArray[np.uint8]


def memory_of(obj: Any, writable: bool) -> tuple[Bytes, Any]:
    """The bytes of a contiguous buffer in memory order, and its dtype or `struct` format."""
    items: Any
    if isinstance(obj, buffer):
        memory, items = obj._memory, "B"  # noqa: SLF001
    elif isinstance(obj, np.ndarray):
        if not obj.flags.forc:
            raise ValueError("ndarray is not contiguous: pass a copy, or describe it with a datatype")
        if obj.dtype.hasobject:
            raise TypeError("an array of Python objects is not a buffer: use the lower-case calls, such as send")
        memory, items = np.asarray(obj).ravel("K").view(np.uint8), obj.dtype
    else:
        try:
            view = memoryview(obj)
        except TypeError:
            view = None
        if view is None:
            found = dlpack.export(obj)
            memory, items = memory_at(found.address, found.nbytes, found.readonly, found.owner), found.dtype
        elif not view.contiguous:
            raise BufferError(f"this {type(obj).__name__} is not contiguous")
        else:
            memory = np.frombuffer(view if view.c_contiguous else np.asarray(view).T, np.uint8)
            items = view.format
    if writable and not memory.flags.writeable:
        raise BufferError(f"this {type(obj).__name__} is read-only, and cannot be received into")
    return memory, items


def memory_at(address: int, nbytes: int, readonly: bool = False, owner: Any = None) -> Bytes:
    if nbytes == 0:
        return np.empty(0, np.uint8)
    interface = {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (address, readonly)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def address_of(memory: NDArray[Any]) -> int:
    return int(memory.__array_interface__["data"][0])


class buffer(np.ndarray[Any, np.dtype[np.uint8]]):
    """A run of bytes: the memory of `buf`, without a copy, or none without it.

    It derives from ndarray only because a class cannot export a buffer itself before Python 3.12.

    >>> len(MPI.buffer(x))
    16
    """

    format = "B"
    obj: Any = None
    _released = False

    def __new__(cls, *buf: Any) -> Self:
        if buf:
            return cls._over(memory_of(*buf, False)[0], buf[0])  # type: ignore[call-arg]
        empty = cls.allocate(0)
        empty.release()
        return empty

    @classmethod
    def _over(cls, memory: Bytes, obj: Any) -> Self:
        made = memory.view(cls)
        made.obj = obj
        return made

    @property
    def _memory(self) -> Bytes:
        return np.empty(0, np.uint8) if self._released else self.view(np.ndarray)

    @classmethod
    def allocate(cls, nbytes: int, clear: bool = False) -> Self:
        """Return a new buffer of `nbytes` bytes, which are zeros if `clear` is true.

        >>> MPI.buffer.allocate(2, clear=True).tobytes() == bytes(2)
        True
        """
        memory = (np.zeros if clear else np.empty)(operator.index(nbytes), np.uint8)
        return cls._over(memory, memory)

    @classmethod
    def frombuffer(cls, obj: Any, readonly: bool = False) -> Self:
        """Return a buffer over the memory of `obj`, which must be writable unless `readonly` is true.

        >>> MPI.buffer.frombuffer(b"abc", readonly=True)[0]
        97
        """
        made = cls._over(memory_of(obj, not readonly)[0], obj)
        return made.toreadonly() if readonly else made

    @classmethod
    def fromaddress(cls, address: int, nbytes: int, readonly: bool = False) -> Self:
        """Return a buffer over `nbytes` bytes at `address`, `readonly` or not. The caller must keep that memory alive.

        >>> np.frombuffer(MPI.buffer.fromaddress(MPI.Get_address(x), 8), int)
        array([1])
        """
        if nbytes < 0 or (nbytes and not address):
            raise ValueError(f"there are no {nbytes} bytes at the address {address}")
        return cls._over(memory_at(address, nbytes, readonly), None)

    @property
    def address(self) -> int:
        """The address of the first byte, or 0 once it is released."""
        return 0 if self._released else address_of(self)

    @property
    def nbytes(self) -> int:
        """The length in bytes."""
        return len(self._memory)

    @property
    def readonly(self) -> bool:
        """Whether writing is refused."""
        return not self._memory.flags.writeable

    def cast(self, format: Any, shape: Any = ...) -> memoryview:
        """Return a memoryview of the bytes as items of the `struct` code `format`, with `shape` if that is passed.

        >>> MPI.buffer(x).cast("q").tolist()
        [1, 2]
        """
        view = self._memory.data
        return view.cast(format) if shape is ... else view.cast(format, shape)

    def tobytes(self, order: Any = None) -> bytes:
        """Return a copy of the bytes. `order` is ignored.

        >>> MPI.buffer(b"abc").tobytes()
        b'abc'
        """
        return self._memory.tobytes()

    def toreadonly(self) -> Self:
        """Return a read-only buffer over the same memory.

        >>> MPI.buffer(x).toreadonly().readonly
        True
        """
        made = self._over(self._memory, self.obj)
        made.flags.writeable = False
        return made

    def release(self) -> None:
        """Make this buffer empty. Its memory stays allocated until nothing refers to the buffer.

        >>> (memory := MPI.buffer(x)).release()
        >>> len(memory)
        0
        """
        self._released, self.obj = True, None

    def __len__(self) -> int:
        return self.nbytes

    def __bool__(self) -> bool:
        return self.nbytes > 0

    def __repr__(self) -> str:
        return f"<MPI.buffer of {self.nbytes} bytes>"

    __str__ = __repr__

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            return self._over(self._slice(item), self.obj)
        return int(self._memory[operator.index(item)])

    def __setitem__(self, item: Any, value: Any) -> None:
        if self.readonly:
            raise TypeError("this buffer is read-only")
        if not isinstance(item, slice):
            self._memory[operator.index(item)] = value
        elif isinstance(value, int):
            self._slice(item)[:] = value
        else:
            target, source = self._slice(item), memory_of(value, False)[0]
            if len(source) != len(target):
                raise ValueError(f"{len(source)} bytes cannot replace {len(target)}")
            target[:] = source

    def _slice(self, item: slice) -> Bytes:
        if item.step not in (None, 1):
            raise IndexError("a slice of a buffer cannot have a step")
        return self._memory[item]


def Get_address(location: Any) -> int:
    """Return the address of the buffer `location`, or 0 for `BOTTOM` and None.

    >>> MPI.Get_address(x[1:]) - MPI.Get_address(x)
    8
    """
    return 0 if location is None or location is BOTTOM else address_of(memory_of(location, False)[0])


def Aint_add(base: int, disp: int) -> int:
    """Return the address `disp` bytes after `base`.

    >>> MPI.Aint_add(1000, 8)
    1008
    """
    return base + disp


def Aint_diff(addr1: int, addr2: int) -> int:
    """Return how many bytes `addr1` lies after `addr2`.

    >>> MPI.Aint_diff(1008, 1000)
    8
    """
    return addr1 - addr2


def Alloc_mem(size: int, info: Any = None) -> buffer:
    """Return a new `buffer` of `size` bytes of ordinary memory. `info` is ignored.

    >>> len(MPI.Alloc_mem(64))
    64
    """
    return buffer.allocate(size)


def Free_mem(mem: buffer) -> None:
    """Release the buffer `mem`. Its memory is freed once nothing refers to it.

    >>> MPI.Free_mem(MPI.Alloc_mem(64))
    """
    mem.release()
