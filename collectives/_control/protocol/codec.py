"""Named tuples as JSON, checked against their annotations on the way in. Nothing here can run a sender's code."""

import json
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

Reader = Callable[[Any], Any]


class Codec:
    """A message is `[name of its type, [its fields]]`."""

    def __init__(self, *kinds: type) -> None:
        self._kinds = {kind.__name__: kind for kind in kinds}

    def encode(self, message: tuple[Any, ...]) -> bytes:
        fields = [type(message).__name__, message]
        return json.dumps(fields, separators=(",", ":"), default=lambda member: member.value).encode()

    def decode(self, data: bytes) -> Any:
        """Raises ValueError for anything but a well-formed message of one of our kinds."""
        try:
            name, fields = json.loads(data)
            return _reader(self._kinds[name])(fields)
        except (KeyError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"malformed message: {type(error).__name__}") from None


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def _read_int(value: Any) -> Any:
    if type(value) is not int or not -(2**63) <= value < 2**64:
        raise ValueError("expected an integer of 64 bits")
    return value


def _read_float(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < float("inf"):
        raise ValueError("expected a finite number")
    return float(value)


@cache
def _reader(kind: Any) -> Reader:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind is int:
        return _read_int
    if kind is float:
        return _read_float
    if kind in (str, bool, NoneType):
        return lambda value: _exactly(kind, value)
    if origin is UnionType:  # only `X | None`
        return lambda value: None if value is None else _reader(arguments[0])(value)
    if origin in (list, tuple):  # only `tuple[X, ...]`
        read = _reader(arguments[0])
        return lambda value: origin(map(read, _exactly(list, value)))
    if origin is dict:
        read = _reader(arguments[1])
        return lambda value: {key: read(item) for key, item in _exactly(dict, value).items()}
    if issubclass(kind, Enum):
        return lambda value: kind(_exactly(str, value))
    readers = [_reader(field) for field in kind.__annotations__.values()]
    return lambda value: kind(*[read(item) for read, item in zip(readers, _exactly(list, value), strict=True)])
