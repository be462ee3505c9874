"""MPI's error classes, `MPI.Exception`, and the error for an unsupported call."""

import itertools
import traceback
from collections.abc import Callable
from functools import total_ordering
from typing import Any, NoReturn

SUCCESS, ERR_BUFFER, ERR_COUNT, ERR_TYPE, ERR_TAG, ERR_COMM, ERR_RANK, ERR_ROOT, ERR_GROUP, ERR_OP = range(10)
ERR_TOPOLOGY, ERR_DIMS, ERR_ARG, ERR_UNKNOWN, ERR_TRUNCATE, ERR_OTHER, ERR_INTERN, ERR_IN_STATUS = range(10, 18)
ERR_PENDING, ERR_REQUEST, ERR_ACCESS, ERR_AMODE, ERR_BAD_FILE, ERR_CONVERSION, ERR_DUP_DATAREP = range(18, 25)
ERR_FILE_EXISTS, ERR_FILE_IN_USE, ERR_FILE, ERR_INFO, ERR_INFO_KEY, ERR_INFO_VALUE, ERR_INFO_NOKEY = range(25, 32)
ERR_IO, ERR_NAME, ERR_NO_MEM, ERR_NOT_SAME, ERR_NO_SPACE, ERR_NO_SUCH_FILE, ERR_PORT, ERR_QUOTA = range(32, 40)
ERR_READ_ONLY, ERR_SERVICE, ERR_SPAWN, ERR_UNSUPPORTED_DATAREP, ERR_UNSUPPORTED_OPERATION, ERR_WIN = range(40, 46)
ERR_BASE, ERR_LOCKTYPE, ERR_KEYVAL, ERR_RMA_CONFLICT, ERR_RMA_SYNC, ERR_SIZE, ERR_DISP, ERR_ASSERT = range(46, 54)
ERR_RMA_RANGE, ERR_RMA_ATTACH, ERR_RMA_SHARED, ERR_RMA_FLAVOR, ERR_SESSION, ERR_PROC_ABORTED = range(54, 60)
ERR_VALUE_TOO_LARGE, ERR_ERRHANDLER, ERR_ABI, ERR_REVOKED, ERR_PROC_FAILED, ERR_PROC_FAILED_PENDING = range(60, 66)
ERR_LASTCODE = 255

_NAMES = {code: name for name, code in globals().items() if name == "SUCCESS" or name.startswith("ERR_")}
_UNSUPPORTED = "collectives.MPI does not have"
_added_classes: dict[int, int] = {}  # the class of each added code; an added class maps to itself
_added_strings: dict[int, str] = {}
_new_codes = itertools.count(ERR_LASTCODE + 1)


@total_ordering
class Error(RuntimeError):
    """A call broke one of MPI's rules on this rank. It compares as its error code `ierr`, and `detail` explains it.

    >>> print(MPI.Exception(MPI.ERR_RANK, "dest is 9"))
    MPI_ERR_RANK: dest is 9
    """

    def __init__(self, ierr: int = SUCCESS, detail: str = "", /) -> None:
        self.error_code, self.detail = ERR_UNKNOWN if ierr < SUCCESS else ierr, detail
        super().__init__(self.error_code)

    def Get_error_code(self) -> int:
        """Return the error code.

        >>> MPI.Exception(MPI.ERR_TAG).Get_error_code() == MPI.ERR_TAG
        True
        """
        return self.error_code

    def Get_error_class(self) -> int:
        """Return the class of the error code.

        >>> MPI.Exception(MPI.ERR_TAG).Get_error_class() == MPI.ERR_TAG
        True
        """
        return Get_error_class(self.error_code)

    def Get_error_string(self) -> str:
        """Return the text of the error code, followed by any detail.

        >>> MPI.Exception(MPI.ERR_TAG).Get_error_string()
        'MPI_ERR_TAG'
        """
        return Get_error_string(self.error_code) + (self.detail and f": {self.detail}")

    error_class = property(Get_error_class)
    error_string = property(Get_error_string)
    __str__ = Get_error_string
    __int__ = Get_error_code

    def __bool__(self) -> bool:
        return self.error_code != SUCCESS

    def __hash__(self) -> int:
        return hash(self.error_code)

    def __eq__(self, other: object) -> bool:
        return self.error_code == int(other) if isinstance(other, int | Error) else NotImplemented

    def __lt__(self, other: object) -> bool:
        return self.error_code < int(other) if isinstance(other, int | Error) else NotImplemented

    def __repr__(self) -> str:
        return f"MPI.Exception({self.error_code})"


Error.__name__ = Error.__qualname__ = "Exception"


def Get_error_class(errorcode: int) -> int:
    """Return the class of `errorcode`. A predefined code is its own class, and an unknown one has `ERR_UNKNOWN`.

    >>> MPI.Get_error_class(MPI.ERR_TAG) == MPI.ERR_TAG
    True
    """
    return errorcode if errorcode in _NAMES else _added_classes.get(errorcode, ERR_UNKNOWN)


def Get_error_string(errorcode: int) -> str:
    """Return the name of `errorcode`, or for an added code the string that was added.

    >>> MPI.Get_error_string(MPI.ERR_TAG)
    'MPI_ERR_TAG'
    """
    if errorcode in _added_classes:
        return _added_strings.get(errorcode, "")
    return f"MPI_{_NAMES.get(errorcode, 'ERR_UNKNOWN')}"


def Add_error_class() -> int:
    """Return a new error class of this process.

    >>> MPI.Add_error_class() > MPI.ERR_LASTCODE
    True
    """
    code = next(_new_codes)
    _added_classes[code] = code
    return code


def Add_error_code(errorclass: int) -> int:
    """Return a new error code of this process, in `errorclass`.

    >>> MPI.Get_error_class(MPI.Add_error_code(MPI.ERR_IO)) == MPI.ERR_IO
    True
    """
    code = next(_new_codes)
    _added_classes[code] = errorclass
    return code


def Add_error_string(errorcode: int, string: str) -> None:
    """Make `string` the text of `errorcode`, which must be an added code or class.

    >>> MPI.Add_error_string(code := MPI.Add_error_class(), "diverged")
    >>> MPI.Get_error_string(code)
    'diverged'
    """
    _require_added(errorcode)
    _added_strings[errorcode] = string


def Remove_error_string(errorcode: int) -> None:
    """Remove the string that was added for `errorcode`.

    >>> MPI.Add_error_string(code := MPI.Add_error_class(), "diverged")
    >>> MPI.Remove_error_string(code)
    """
    if _added_strings.pop(errorcode, None) is None:
        raise Error(ERR_ARG, f"the program has added no string for the error code {errorcode}")


def Remove_error_code(errorcode: int) -> None:
    """Remove the added `errorcode`, which must have no string left.

    >>> MPI.Remove_error_code(MPI.Add_error_code(MPI.ERR_IO))
    """
    _require_added(errorcode)
    if errorcode in _added_strings:
        raise Error(ERR_ARG, f"the error code {errorcode} still has a string")
    del _added_classes[errorcode]


def Remove_error_class(errorclass: int) -> None:
    """Remove the added `errorclass`, which must have no codes and no string left.

    >>> MPI.Remove_error_class(MPI.Add_error_class())
    """
    if list(_added_classes.values()).count(errorclass) > 1:
        raise Error(ERR_ARG, f"the error class {errorclass} still has codes")
    Remove_error_code(errorclass)


def _require_added(errorcode: int) -> None:
    if errorcode not in _added_classes:
        raise Error(ERR_ARG, f"the program has not added the error code {errorcode}")


def last_used_code() -> int:
    return max(_added_classes, default=ERR_LASTCODE)


def call_back(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a callback of the program's. As in mpi4py, its exception is printed and becomes an `MPI.Exception`."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        traceback.print_exc()
        raise Error(int(error) if isinstance(error, Error) else ERR_OTHER, f"a callback raised {error!r}") from error


def not_implemented(what: str, advice: str = "") -> NotImplementedError:
    return NotImplementedError(f"{_UNSUPPORTED} {what}{advice and f'. {advice}'}")


def is_unsupported(error: BaseException | None) -> bool:
    return isinstance(error, NotImplementedError) and str(error).startswith(_UNSUPPORTED)


def unsupported(name: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function that raises NotImplementedError, in place of one that this layer does not have."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_implemented(name, advice)

    refuse.__doc__ = f"Not supported: it raises NotImplementedError.{advice and f' {advice}.'}"
    return refuse


__all__ = [name for name in dir() if name == "SUCCESS" or name.startswith(("ERR_", "Get_", "Add_", "Remove_"))]
