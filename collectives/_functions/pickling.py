"""cloudpickle, with two amendments.

Code keeps the name of its file, which tracebacks and our own reports need. And a class that went to the ranks by value
comes back by reference: unpickling it again would replace the methods of the caller's own class with stale copies.
"""

import io
import marshal
import pickle
import secrets
from collections.abc import Mapping
from types import CodeType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

_classes: WeakValueDictionary[str, type] = WeakValueDictionary()  # by a token that caller and ranks share
_borrowed: dict[type, str] = {}  # on a rank: the caller's classes, with their tokens


def dump_for_ranks(value: Any) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), {})
    pickler.dump(value)
    lent = {secrets.token_hex(8): kind for kind in pickler.classes_by_value}
    _classes.update(lent)
    pickler.dump(lent)
    return file.getvalue()


def load_from_caller(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value, lent = unpickler.load(), unpickler.load()
    _classes.update(lent)
    _borrowed.update({kind: token for token, kind in lent.items()})
    return value


def dump_for_caller(value: Any) -> bytes:
    _Pickler(file := io.BytesIO(), _borrowed).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, tokens: Mapping[type, str]) -> None:
        super().__init__(file)
        self.classes_by_value: list[type] = []
        self._tokens = tokens

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type) and value in self._tokens:
            return _class_of, (self._tokens[value],)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes_by_value.append(value)
        return reduced


def _class_of(token: str) -> type:
    return _classes[token]
