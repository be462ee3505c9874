"""Values that libraries cache on communicators, datatypes and windows."""

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..constants import KEYVAL_INVALID
from ..errors import ERR_KEYVAL, Error, call_back
from .base import Named, state_of


class _Key(NamedTuple):
    family: type
    copy: Callable[..., Any] | bool | None
    delete: Callable[..., Any] | None
    integers_only: bool


_keys: dict[int, _Key] = {}
_new_keyvals = itertools.count(100)  # above the predefined ones


class Attributed(Named):
    """For handles whose state has `attributes`: a dict of (key, value) by keyval. `Free_keyval` leaves the values."""

    @classmethod
    def Create_keyval(cls, copy_fn: Any = None, delete_fn: Any = None, nopython: bool = False) -> int:
        """Return a new key for attributes of this class's objects. With `nopython`, their values must be integers.

        `Dup` calls `copy_fn` with the handle, the key and the value, and stores its result unless that is
        `NotImplemented`. True copies the value as it is, and None does not copy it. `delete_fn` gets the same arguments
        when a value is deleted or replaced, or its object is freed.

        >>> key = MPI.Comm.Create_keyval(lambda comm, key, value: value + 1)
        >>> comm.Set_attr(key, 1)
        >>> comm.Dup().Get_attr(key)
        2
        """
        keyval = next(_new_keyvals)
        _keys[keyval] = _Key(cls._family, copy_fn, delete_fn, nopython)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Give up the key `keyval`, and return `KEYVAL_INVALID`. Values that are stored under it stay.

        >>> MPI.Comm.Free_keyval(MPI.Comm.Create_keyval()) == MPI.KEYVAL_INVALID
        True
        """
        cls._key(keyval)
        del _keys[keyval]
        return KEYVAL_INVALID

    def Get_attr(self, keyval: int) -> Any:
        """Return the value under `keyval`, or None if there is none.

        >>> comm.Get_attr(MPI.TAG_UB)
        2147483647
        """
        attributes = self._live().attributes
        if keyval in attributes:
            return attributes[keyval][1]
        if keyval in (builtin := self._builtin_attributes()):
            return builtin[keyval]
        self._key(keyval)
        return None

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Store `attrval` under `keyval`, after deleting any value that is there.

        >>> comm.Set_attr(key := MPI.Comm.Create_keyval(), "cached")
        >>> comm.Get_attr(key)
        'cached'
        """
        key = self._key(keyval)
        value = operator.index(attrval) if key.integers_only else attrval
        self.Delete_attr(keyval)
        self._state.attributes[keyval] = key, value

    def Delete_attr(self, keyval: int) -> None:
        """Remove the value under `keyval`, if there is one, and call the key's delete function.

        >>> key = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, value: print(value))
        >>> comm.Set_attr(key, "gone")
        >>> comm.Delete_attr(key)
        gone
        """
        attributes = self._live().attributes
        if keyval not in attributes:
            self._key(keyval)
            return
        key, value = attributes.pop(keyval)
        if key.delete:
            call_back(key.delete, self, keyval, value)

    @classmethod
    def _key(cls, keyval: int) -> _Key:
        if keyval not in _keys or _keys[keyval].family is not cls._family:
            raise Error(ERR_KEYVAL, f"{keyval} does not come from {cls._family.__name__}.Create_keyval, or was freed")
        return _keys[keyval]

    def _builtin_attributes(self) -> dict[int, Any]:
        return {}


def copy_attributes(handle: Attributed, new_state: Any) -> None:
    """Run the copy callbacks for a duplicate of `handle`."""
    for keyval, (key, value) in list(state_of(handle).attributes.items()):
        if key.copy:
            copied = call_back(key.copy, handle, keyval, value) if callable(key.copy) else value
            if copied is not NotImplemented:
                new_state.attributes[keyval] = key, copied


def delete_attributes(handle: Attributed) -> None:
    """Run the delete callbacks, from the newest attribute to the oldest."""
    attributes = state_of(handle).attributes
    while attributes:
        handle.Delete_attr(next(reversed(attributes)))
