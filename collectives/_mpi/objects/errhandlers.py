"""What a communicator, file or window does with an `MPI.Exception` before it is raised."""

import sys
from collections.abc import Callable
from typing import Any

from ..._core.world import init
from ..errors import ERR_ERRHANDLER, Error
from .handles import Handle, predefine


class Errhandler(Handle, null_error=ERR_ERRHANDLER):
    """Its state is a function of a handle and an error."""

    def Free(self) -> None:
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


class HandlesErrors:
    """The state of a communicator, file or window."""

    errhandler: Any = staticmethod(ERRORS_RETURN._state)

    def make_handle(self) -> Handle:
        raise NotImplementedError

    def error(self, code: int, detail: str = "") -> Error:
        """The exception to raise, once the error handler has seen it."""
        error = Error(code, detail)
        self.errhandler(self.make_handle(), error)
        return error


class WithErrhandler(Handle):
    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        return Errhandler._of(lambda handle, error: errhandler_fn(handle, error.error_code))

    def Get_errhandler(self) -> Errhandler:
        return Errhandler._of(self._error_state().errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        self._error_state().errhandler = Errhandler._state_of(errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        self._error_state().error(errorcode)

    def _error_state(self) -> Any:
        return self._live()
