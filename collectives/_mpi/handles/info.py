"""`MPI.Info`: hints, as a mapping of strings."""

import os
import sys
from collections.abc import Iterator
from typing import Any, Self

from ..errors import ERR_ARG, ERR_INFO, ERR_INFO_NOKEY, Error
from .base import Handle, predefine, require_type, wrap


class Info(Handle, null_error=ERR_INFO):
    """Its state is a dict. As a Python mapping, a null Info is empty."""

    @classmethod
    def Create(cls, items: Any = None) -> Self:
        info = wrap(cls, {})
        info.update(() if items is None else items)
        return info

    @classmethod
    def Create_env(cls, args: Any = None) -> Self:
        words = sys.argv if args is None else [args] if isinstance(args, str) else list(args)
        return cls.Create({"command": " ".join(words[:1]), "argv": " ".join(words[1:]), "wdir": os.getcwd()})

    def Dup(self) -> Self:
        return wrap(type(self), dict(self._live()))

    def Get(self, key: str) -> str | None:
        value: str | None = self._live().get(key)
        return value

    def Set(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"an Info holds strings, not {key!r}: {value!r}")
        self._live()[key] = value

    def Delete(self, key: str) -> None:
        if self._live().pop(key, None) is None:
            raise Error(ERR_INFO_NOKEY, f"there is no key {key!r}")

    def Get_nkeys(self) -> int:
        return len(self._live())

    def Get_nthkey(self, n: int) -> str:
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
        return self._dict().get(key, default)

    def keys(self) -> list[str]:
        return list(self._dict())

    def values(self) -> list[str]:
        return list(self._dict().values())

    def items(self) -> list[tuple[str, str]]:
        return list(self._dict().items())

    def update(self, items: Any = (), **kwds: str) -> None:
        if not self:
            raise KeyError("this Info is null")
        for key, value in dict(items, **kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        return self._dict().pop(key, *default)

    def popitem(self) -> tuple[str, str]:
        return self._dict().popitem()

    def copy(self) -> Self:
        return self.Dup() if self else wrap(type(self), None)

    def clear(self) -> None:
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
        return Info.Create(self._live().hints)

    def Set_info(self, info: Info) -> None:
        self._live().hints.update(hints_of(info))

    info = property(Get_info, Set_info)
