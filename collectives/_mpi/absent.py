"""The parts of mpi4py's interface that this layer does not have. Each raises NotImplementedError with its name."""

from .errors import ERR_SESSION, lacking
from .objects.handles import Handle, predefine

NO_C_API = "There is no MPI library here, so a compiled extension that is linked to one cannot work"

Open_port, Close_port = lacking("Open_port"), lacking("Close_port")
Publish_name, Unpublish_name, Lookup_name = lacking("Publish_name"), lacking("Unpublish_name"), lacking("Lookup_name")
Register_datarep = lacking("Register_datarep")
Get_abi_version, Get_abi_info = lacking("Get_abi_version", NO_C_API), lacking("Get_abi_info", NO_C_API)
Get_abi_fortran_info = lacking("Get_abi_fortran_info", NO_C_API)
_addressof, _handleof = lacking("_addressof", NO_C_API), lacking("_handleof", NO_C_API)
_sizeof = lacking("_sizeof", NO_C_API)


class Session(Handle, null_error=ERR_SESSION):
    Init = staticmethod(lacking("Session.Init", "Use COMM_WORLD"))
    Create_errhandler = staticmethod(lacking("Session.Create_errhandler"))


SESSION_NULL = predefine("SESSION_NULL", Session)
