"""The parts of mpi4py's interface that this layer does not have. Each raises NotImplementedError with its name."""

from .errors import ERR_SESSION, unsupported
from .handles.base import Handle, predefine

NO_C_API = "There is no MPI library here, so a compiled extension that is linked to one cannot work"

Open_port, Close_port = unsupported("Open_port"), unsupported("Close_port")
Publish_name, Unpublish_name, Lookup_name = (
    unsupported("Publish_name"),
    unsupported("Unpublish_name"),
    unsupported("Lookup_name"),
)
Register_datarep = unsupported("Register_datarep")
Get_abi_version, Get_abi_info = unsupported("Get_abi_version", NO_C_API), unsupported("Get_abi_info", NO_C_API)
Get_abi_fortran_info = unsupported("Get_abi_fortran_info", NO_C_API)
_addressof, _handleof = unsupported("_addressof", NO_C_API), unsupported("_handleof", NO_C_API)
_sizeof = unsupported("_sizeof", NO_C_API)


class Session(Handle, null_error=ERR_SESSION):
    """Sessions are not supported, so every `Session` is null. `Session(session)` returns another handle to `session`,
    and `Session()` a null one.

    >>> MPI.Session() == MPI.SESSION_NULL
    True
    """

    Init = staticmethod(unsupported("Session.Init", "Use COMM_WORLD"))
    Create_errhandler = staticmethod(unsupported("Session.Create_errhandler"))


SESSION_NULL = predefine("SESSION_NULL", Session)
