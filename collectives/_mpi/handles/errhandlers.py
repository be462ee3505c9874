"""What a communicator, file or window does with an `MPI.Exception` before it is raised."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.world import init
from ..errors import ERR_ERRHANDLER, Error
from .base import Handle, predefine, state_of, unwrap, wrap


class Errhandler(Handle, null_error=ERR_ERRHANDLER):
    """What a communicator, file or window does with an `MPI.Exception` before it is raised. `ERRORS_RETURN` does
    nothing, and `ERRORS_ARE_FATAL` and `ERRORS_ABORT` end the job. `Errhandler(errhandler)` returns another handle to
    `errhandler`, and `Errhandler()` a null one.

    >>> comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    """

    # Its state is a function of a handle and an error.

    def Free(self) -> None:
        """Make this handle null, unless it is one of the constants. Objects that have the handler keep it.

        >>> comm.Get_errhandler().Free()
        """
        self._live()
        if self._predefined_name():
            self.free()  # `Get_errhandler` returns a handle that the program must free, even for these
        else:
            super().Free()


def _abort(handle: Handle, error: Error) -> None:
    print(f"{error}. This {type(handle).__name__}'s error handler ends the job.", file=sys.stderr, flush=True)
    init().abort(1)


ERRHANDLER_NULL = predefine("ERRHANDLER_NULL", Errhandler)
ERRORS_RETURN = predefine("ERRORS_RETURN", Errhandler, lambda handle, error: None)
ERRORS_ARE_FATAL = predefine("ERRORS_ARE_FATAL", Errhandler, _abort)
ERRORS_ABORT = predefine("ERRORS_ABORT", Errhandler, lambda handle, error: _abort(handle, error))


class InstalledHandler(NamedTuple):
    function: Callable[[Handle, Error], None]
    handle_for: Callable[[Any], Handle]
    """Makes the handle that `function` receives. A state does not know the class of its handles."""


class HandlesErrors:
    """The state of a communicator, file or window."""

    errhandler: InstalledHandler | None = None
    """None stands for ERRORS_RETURN."""

    def error(self, code: int, detail: str = "") -> Error:
        """Call the error handler, and return the exception to raise."""
        error = Error(code, detail)
        if self.errhandler:
            self.errhandler.function(self.errhandler.handle_for(self), error)
        return error


class WithErrhandler(Handle):
    """For handles whose state is a `HandlesErrors`."""

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        """Return an `Errhandler` that calls `errhandler_fn` with a handle and the error code.

        >>> comm.Set_errhandler(MPI.Comm.Create_errhandler(lambda comm, code: print(MPI.Get_error_string(code))))
        >>> comm.Call_errhandler(MPI.ERR_RANK)
        MPI_ERR_RANK
        """
        return wrap(Errhandler, lambda handle, error: errhandler_fn(handle, error.error_code))

    def Get_errhandler(self) -> Errhandler:
        """Return this object's `Errhandler`.

        >>> comm.Get_errhandler() == MPI.ERRORS_RETURN
        True
        """
        installed = self._error_state().errhandler
        return wrap(Errhandler, installed.function if installed else state_of(ERRORS_RETURN))

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Let `errhandler` handle this object's errors.

        >>> comm.Set_errhandler(MPI.ERRORS_ABORT)
        """
        self._error_state().errhandler = InstalledHandler(unwrap(errhandler, Errhandler), self._handle_for)

    def Call_errhandler(self, errorcode: int) -> None:
        """Call this object's error handler with `errorcode`. No exception follows.

        >>> comm.Call_errhandler(MPI.ERR_OTHER)
        """
        self._error_state().error(errorcode)

    def _error_state(self) -> Any:
        return self._live()

    @classmethod
    def _handle_for(cls, state: Any) -> Handle:
        return wrap(cls._family, state)
