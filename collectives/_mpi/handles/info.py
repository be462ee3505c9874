"""`MPI.Info`: hints, as a mapping of strings."""

import os
import sys
from collections.abc import Iterator
from typing import Any, Self

from ..errors import ERR_ARG, ERR_INFO, ERR_INFO_NOKEY, Error
from .base import Handle, predefine, require_type, wrap


class Info(Handle, null_error=ERR_INFO):
    """Hints, as a mapping of strings to strings. As a Python mapping, a null one is empty. `Info(info)` returns another
    handle to `info`, and `Info()` a null one.

    >>> info = MPI.Info.Create()
    >>> info["a"] = "1"
    >>> dict(info)
    {'a': '1'}
    """

    # Its state is a dict.

    @classmethod
    def Create(cls, items: Any = None) -> Self:
        """Return a new `Info` that holds `items`, a mapping or a list of pairs.

        >>> MPI.Info.Create({"a": "1"})["a"]
        '1'
        """
        info = wrap(cls, {})
        info.update(() if items is None else items)
        return info

    @classmethod
    def Create_env(cls, args: Any = None) -> Self:
        """Return an `Info` with the working directory and the command line `args`, by default `sys.argv`.

        >>> MPI.Info.Create_env(["solver", "-v"])["argv"]
        '-v'
        """
        words = sys.argv if args is None else [args] if isinstance(args, str) else list(args)
        return cls.Create({"command": " ".join(words[:1]), "argv": " ".join(words[1:]), "wdir": os.getcwd()})

    def Dup(self) -> Self:
        """Return a new `Info` with the same items.

        >>> MPI.Info.Create({"a": "1"}).Dup()["a"]
        '1'
        """
        return wrap(type(self), dict(self._live()))

    def Get(self, key: str) -> str | None:
        """Return the value of `key`, or None if there is none.

        >>> MPI.Info.Create({"a": "1"}).Get("a")
        '1'
        """
        value: str | None = self._live().get(key)
        return value

    def Set(self, key: str, value: str) -> None:
        """Store the string `value` under the string `key`.

        >>> MPI.Info.Create().Set("a", "1")
        """
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"an Info holds strings, not {key!r}: {value!r}")
        self._live()[key] = value

    def Delete(self, key: str) -> None:
        """Remove `key`. If it is missing, raise `MPI.Exception`.

        >>> MPI.Info.Create({"a": "1"}).Delete("a")
        """
        if self._live().pop(key, None) is None:
            raise Error(ERR_INFO_NOKEY, f"there is no key {key!r}")

    def Get_nkeys(self) -> int:
        """Return the number of keys.

        >>> MPI.Info.Create({"a": "1"}).Get_nkeys()
        1
        """
        return len(self._live())

    def Get_nthkey(self, n: int) -> str:
        """Return key number `n`, from 0, in the order in which they were added.

        >>> MPI.Info.Create({"a": "1"}).Get_nthkey(0)
        'a'
        """
        if not 0 <= n < self.Get_nkeys():
            raise Error(ERR_ARG, f"n is {n}, but there are {len(self)} keys")
        return self.keys()[n]

    def _reduce_by_value(self) -> Any:
        return type(self).Create, (self.items(),)

    def _dict(self) -> dict[str, str]:
        return {} if self._state is None else self._state

    def __len__(self) -> int:
        return len(self._dict())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> str:
        return self._dict()[key]

    def __setitem__(self, key: str, value: str) -> None:
        if not self:
            raise KeyError(key)
        self.Set(key, value)

    def __delitem__(self, key: str) -> None:
        del self._dict()[key]

    def get(self, key: str, default: str | None = None) -> str | None:
        """Return the value of `key`, or `default` if there is none.

        >>> MPI.INFO_NULL.get("a", "none")
        'none'
        """
        return self._dict().get(key, default)

    def keys(self) -> list[str]:
        """Return the list of the keys.

        >>> MPI.Info.Create({"a": "1"}).keys()
        ['a']
        """
        return list(self._dict())

    def values(self) -> list[str]:
        """Return the list of the values.

        >>> MPI.Info.Create({"a": "1"}).values()
        ['1']
        """
        return list(self._dict().values())

    def items(self) -> list[tuple[str, str]]:
        """Return the list of the pairs of key and value.

        >>> MPI.Info.Create({"a": "1"}).items()
        [('a', '1')]
        """
        return list(self._dict().items())

    def update(self, items: Any = (), **kwds: str) -> None:
        """Store `items`, a mapping or a list of pairs, and then `kwds`.

        >>> MPI.Info.Create().update({"a": "1"}, b="2")
        """
        if not self:
            raise KeyError("this Info is null")
        for key, value in dict(items, **kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        """Remove `key`, and return its value. If it is missing, return `default`, or without one raise KeyError.

        >>> MPI.Info.Create({"a": "1"}).pop("a")
        '1'
        """
        return self._dict().pop(key, *default)

    def popitem(self) -> tuple[str, str]:
        """Remove the newest key, and return it with its value.

        >>> MPI.Info.Create({"a": "1", "b": "2"}).popitem()
        ('b', '2')
        """
        return self._dict().popitem()

    def copy(self) -> Self:
        """Return a new `Info` with the same items, or a null one if this is null.

        >>> MPI.INFO_NULL.copy() == MPI.INFO_NULL
        True
        """
        return self.Dup() if self else wrap(type(self), None)

    def clear(self) -> None:
        """Remove all keys.

        >>> MPI.Info.Create({"a": "1"}).clear()
        """
        self._dict().clear()


INFO_NULL = predefine("INFO_NULL", Info)
INFO_ENV = predefine("INFO_ENV", Info, {"command": sys.executable})


def hints_of(info: Info | None) -> dict[str, str]:
    if info is None:
        return {}
    require_type(info, Info)
    return dict(info.items())


class WithHints(Handle):
    """For handles whose state has `hints`. The program can read them back, but they have no effect, as MPI allows."""

    def Get_info(self) -> Info:
        """Return a new `Info` with this object's hints.

        >>> comm.Get_info().items()
        []
        """
        return Info.Create(self._live().hints)

    def Set_info(self, info: Info) -> None:
        """Add `info` to this object's hints. They can be read back, but change nothing.

        >>> comm.Set_info(MPI.Info.Create({"a": "1"}))
        >>> comm.info["a"]
        '1'
        """
        self._live().hints.update(hints_of(info))

    info = property(Get_info, Set_info)
