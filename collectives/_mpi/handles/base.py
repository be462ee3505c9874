"""A handle is what a program holds. It points to a state, which several handles may share, or to None if it is null.

A handle has only mpi4py's public names. Its state is a plain object with ordinary names, on which the rest of the layer
works. `wrap` and `unwrap` convert between the two.
"""

import itertools
from typing import Any, ClassVar, Self, TypeVar

from ..errors import ERR_ARG, Error

H = TypeVar("H", bound="Handle")

PREDEFINED: dict[str, "Handle"] = {}
_numbers: dict[int, int] = {}  # by the id of a state
_numbered: dict[int, Any] = {0: None}
_new_numbers = itertools.count(1)


class Handle:
    # Without slots, an instance is smaller than mpi4py's C structs. Cython checks that size, and so refuses to load an
    # extension that would read a real MPI's handle out of ours.
    _state: Any  # a default on the class would keep Python 3.11 from specializing each read of it
    _null_error: ClassVar[int] = ERR_ARG
    _family: ClassVar[type["Handle"]]
    """The class whose handles can point to the same states: `Comm` for `Cartcomm`."""

    def __init_subclass__(cls, null_error: int | None = None) -> None:
        if null_error is not None:
            cls._family, cls._null_error = cls, null_error

    def __new__(cls, other: Any = None, /, **named: Any) -> Self:
        other = named.pop(cls._family.__name__.lower(), other)
        if named:
            raise TypeError(f"{cls.__name__}() takes no argument {next(iter(named))!r}")
        handle = wrap(cls, None)
        if other is not None:
            require_type(other, cls._family)
            vars(handle).update((key, value) for key, value in vars(other).items() if key[0] == "_")
            if (state := state_of(handle)) is not None and not cls._accepts(state):
                raise TypeError(f"this {type(other).__name__} is not a {cls.__name__}")
        return handle

    def _bind(self, state: Any) -> None:
        """Set the fields of a new handle."""
        self._state = state

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        """Whether a handle of this subclass can point to the state."""
        return True

    def _live(self) -> Any:
        if self._state is None:
            raise Error(self._null_error, f"this {self._family.__name__} is null, or has been freed")
        return self._state

    def _predefined_name(self) -> str | None:
        """The name in `MPI` of the object that this handle points to, if it is predefined."""
        return _predefined_names.get((self._family, id(self._state)))

    def __bool__(self) -> bool:
        return self._state is not None

    def __eq__(self, other: object) -> bool:
        return self._state is other._state if isinstance(other, self._family) else NotImplemented

    def __reduce__(self) -> Any:
        name = self._predefined_name()
        if name is None:
            return self._reduce_by_value()
        return name if PREDEFINED[name] is self else (type(self), (PREDEFINED[name],))

    def _reduce_by_value(self) -> Any:
        """What `__reduce__` returns for an object that is not predefined."""
        raise ValueError(f"this {type(self).__name__} belongs to its process, and cannot be pickled")

    def Free(self) -> None:
        """Release the object, and make this handle null. A null or predefined one raises `MPI.Exception`.

        >>> pair = MPI.INT.Create_contiguous(2)
        >>> pair.Free()
        >>> bool(pair)
        False
        """
        self._live()
        if name := self._predefined_name():
            raise Error(self._null_error, f"{name} is predefined, and cannot be freed")
        self._release()
        if _numbers:
            _numbered.pop(_numbers.pop(id(self._state), -1), None)
        self._state = None

    def _release(self) -> None:
        """Release the state's resources. `Free` calls it."""

    def free(self) -> None:
        """Call `Free`, unless the handle is null or predefined.

        >>> MPI.COMM_NULL.free()
        """
        name = self._predefined_name()
        if name is None:
            self._family.Free(self)
        elif PREDEFINED[name] is not self:
            self._state = None

    def toint(self) -> int:
        """Return a number for this object, or 0 if it is null. It means nothing to a real MPI library or another
        process.

        >>> MPI.COMM_NULL.toint()
        0
        """
        if self._state is None:
            return 0
        number = _numbers.setdefault(id(self._state), next(_new_numbers))
        _numbered[number] = self._state
        return number

    @classmethod
    def fromint(cls, arg: int) -> Self:
        """Return a handle to the object whose `toint` is `arg`.

        >>> MPI.Op.fromint(MPI.SUM.toint()) == MPI.SUM
        True
        """
        if arg not in _numbered:
            raise Error(cls._null_error, f"{arg} is not the number of a {cls._family.__name__} of this process")
        return wrap(cls, _numbered[arg])

    @classmethod
    def fromhandle(cls, handle: int) -> Self:
        """Return a handle to the object whose number is `handle`, which cannot come from a real MPI library.

        >>> MPI.Op.fromhandle(MPI.SUM.handle) == MPI.SUM
        True
        """
        return cls.fromint(handle)

    @classmethod
    def f2py(cls, arg: int) -> Self:
        """Return a handle to the object whose `py2f` is `arg`, which cannot come from Fortran.

        >>> MPI.Op.f2py(MPI.SUM.py2f()) == MPI.SUM
        True
        """
        return cls.fromint(arg)

    py2f = toint
    handle = property(toint)


def wrap(cls: type[H], state: Any) -> H:
    """A new handle that points to `state`."""
    handle = object.__new__(cls)
    handle._bind(state)
    return handle


def unwrap(handle: Any, cls: type[Handle] = Handle) -> Any:
    """The state of an argument, which must be a `cls` that is not null."""
    if not isinstance(handle, cls):
        require_type(handle, cls)
    return handle._state or handle._live()  # noqa: SLF001


def state_of(handle: Handle) -> Any:
    """The state of a handle, or None if it is null."""
    return handle._state  # noqa: SLF001


def require_type(handle: Any, cls: type[Handle]) -> None:
    if not isinstance(handle, cls):
        raise TypeError(f"expected an MPI.{cls.__name__}, not {type(handle).__name__}")


_predefined_names: dict[tuple[type[Handle], int], str] = {}


def predefine(name: str, cls: type[H], state: Any = None) -> H:
    """The handle `MPI.<name>`, which cannot be freed and is pickled by its name."""
    handle = PREDEFINED[name] = wrap(cls, state)
    _predefined_names[cls._family, id(state)] = name
    return handle


class Named(Handle):
    """For handles whose state has a `name`."""

    def Get_name(self) -> str:
        """Return the object's name, which is empty unless it is predefined or was set.

        >>> MPI.COMM_WORLD.Get_name()
        'MPI_COMM_WORLD'
        """
        return str(self._state.name) if self else f"MPI_{self._predefined_name()}"

    def Set_name(self, name: str) -> None:
        """Call the object `name` in this process.

        >>> comm.Set_name("rows")
        >>> comm.name
        'rows'
        """
        self._live().name = name

    name = property(Get_name, Set_name)
