"""`MPI.pickle`: how the lower-case calls turn objects into bytes."""

import copy
import os
import pickle as standard
from collections.abc import Callable, Iterable
from functools import cached_property
from types import MethodType
from typing import Any, Self

from ..._core.data.objects import LARGE_BYTES, pieces_of, stays_in_pickle, unpack
from .buffers import buffer

_DEFAULT_PROTOCOL = int(os.environ.get("MPI4PY_PICKLE_PROTOCOL", standard.HIGHEST_PROTOCOL))
_DEFAULT_THRESHOLD = int(os.environ.get("MPI4PY_PICKLE_THRESHOLD", 2**18))
_IN_PIECES = b"collectives: a pickle, followed by its large buffers".ljust(64, b"\0")  # 64 keeps them aligned


class Serializer:
    """The settings of a `Pickle`. By default `dumps` and `loads` are pickle's own, so they cost no Python frame."""

    def configure(self, dumps: Callable[..., bytes], loads: Callable[..., Any], protocol: int | None) -> None:
        self.chosen_dumps, self.chosen_loads = dumps, loads
        self.protocol = _DEFAULT_PROTOCOL if protocol is None and dumps is standard.dumps else protocol
        self.is_standard = dumps is standard.dumps and loads is standard.loads and self.protocol == 5
        self.dumps: Callable[..., bytes] = (lambda obj, _: dumps(obj)) if self.protocol is None else dumps
        self.loads: Callable[[Any], Any] = loads if loads is standard.loads else lambda data: loads(bytes(data))


class Pickle:
    """A serializer: the functions `dumps` and `loads`, by default pickle's, with a `protocol` and a `threshold`.

    The calls in lower case use the instance `MPI.pickle`. To change their serializer, call its `__init__` again.

    >>> MPI.Pickle(protocol=2).PROTOCOL
    2
    """

    @cached_property
    def _serializer(self) -> Serializer:
        return Serializer()

    def __init__(
        self,
        dumps: Callable[..., bytes] | None = None,
        loads: Callable[..., Any] | None = None,
        protocol: int | None = None,
        threshold: int | None = None,
    ) -> None:
        self._serializer.configure(dumps or standard.dumps, loads or standard.loads, protocol)
        self.THRESHOLD = threshold

    def __copy__(self) -> Self:
        made = object.__new__(type(self))
        vars(made).update(vars(self), _serializer=copy.copy(self._serializer))
        return made

    @property
    def PROTOCOL(self) -> int | None:
        """The protocol that is passed to `dumps`, or None if it is passed none."""
        return self._serializer.protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol: int | None) -> None:
        self._serializer.configure(self._serializer.chosen_dumps, self._serializer.chosen_loads, protocol)

    @property
    def THRESHOLD(self) -> int | None:
        """From this many bytes on, `dumps_oob` leaves a buffer out of the pickle."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold: int | None) -> None:
        self._threshold = _DEFAULT_THRESHOLD if threshold is None else threshold

    def dumps(self, obj: Any) -> bytes:
        """Return `obj` as bytes.

        >>> type(MPI.pickle.dumps([1, 2]))
        <class 'bytes'>
        """
        return self._serializer.dumps(obj, self._serializer.protocol)

    def loads(self, data: Any) -> Any:
        """Return the object that the bytes `data` stand for.

        >>> MPI.pickle.loads(MPI.pickle.dumps([1, 2]))
        [1, 2]
        """
        return self._serializer.loads(data)

    def dumps_oob(self, obj: Any) -> tuple[bytes, list[buffer]]:
        """Return `obj` as bytes, and a list of its buffers of at least `THRESHOLD` bytes, which are left out uncopied.

        >>> MPI.Pickle(threshold=16).dumps_oob(x)[1]
        [<MPI.buffer of 16 bytes>]
        """
        buffers = []

        def stays_in_band(candidate: standard.PickleBuffer) -> bool:
            memory = candidate.raw()
            if memory.nbytes < self._threshold:
                return True
            buffers.append(buffer(memory))
            return False

        protocol = self.PROTOCOL if self.PROTOCOL is not None and self.PROTOCOL >= 5 else standard.HIGHEST_PROTOCOL
        return self._serializer.chosen_dumps(obj, protocol, buffer_callback=stays_in_band), buffers

    def loads_oob(self, data: Any, buffers: Iterable[Any]) -> Any:
        """Return the object for the `data` and `buffers` that `dumps_oob` returned.

        >>> MPI.pickle.loads_oob(*MPI.pickle.dumps_oob(x))
        array([1, 2])
        """
        return self._serializer.chosen_loads(data, buffers=buffers)


pickle = Pickle()
serializer = pickle._serializer  # noqa: SLF001
"""What the lower-case calls use. It follows every change that the program makes to `pickle`."""


def _stays_in_band(large: list[memoryview], candidate: standard.PickleBuffer) -> bool:
    return candidate.raw().readonly or stays_in_pickle(large, candidate)


def to_block(obj: Any) -> bytes | list[memoryview]:
    """Pickle an object for a collective, so that large arrays are sent from their own memory, without a copy.

    A point-to-point message cannot do that, since the program may receive it as bytes and unpickle it itself.
    """
    if not serializer.is_standard:
        return serializer.dumps(obj, serializer.protocol)
    large: list[memoryview] = []
    data = standard.dumps(obj, 5, buffer_callback=MethodType(_stays_in_band, large))
    return [memoryview(_IN_PIECES), *pieces_of(data, large)] if large else data


def from_block(block: Any) -> Any:
    if len(block) > LARGE_BYTES and block[: len(_IN_PIECES)].tobytes() == _IN_PIECES:
        return unpack(block[len(_IN_PIECES) :])
    return serializer.loads(block)
