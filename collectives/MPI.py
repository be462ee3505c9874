"""The interface of `mpi4py.MPI` 4.1, with no MPI library under it. Importing it joins the job."""

# ruff: noqa: F401, F403

from typing import Any as _Any

from ._mpi import environment as _environment
from ._mpi.comm.calls.bsend_buffer import BsendBuffer as _BsendBuffer
from ._mpi.comm.calls.matched_probes import MESSAGE_NO_PROC, MESSAGE_NULL, Message
from ._mpi.comm.communicators import (
    COMM_NULL,
    COMM_SELF,
    COMM_WORLD,
    Cartcomm,
    Comm,
    Distgraphcomm,
    Graphcomm,
    Intercomm,
    Intracomm,
    Topocomm,
)
from ._mpi.comm.topologies import Compute_dims
from ._mpi.comm.util_support import _comm_lock, _comm_lock_table, _commctx_inter, _commctx_intra
from ._mpi.constants import *
from ._mpi.data.buffers import Aint_add, Aint_diff, Alloc_mem, Free_mem, Get_address, buffer
from ._mpi.data.datatypes import BY_CODE as _typedict
from ._mpi.data.datatypes import Datatype, _typealign, _typecode
from ._mpi.data.ops import (
    BAND,
    BOR,
    BXOR,
    LAND,
    LOR,
    LXOR,
    MAX,
    MAXLOC,
    MIN,
    MINLOC,
    NO_OP,
    OP_NULL,
    PROD,
    REPLACE,
    SUM,
    Op,
)
from ._mpi.data.pickling import Pickle, pickle
from ._mpi.data.predefined import *
from ._mpi.environment import (
    Finalize,
    Get_hw_resource_info,
    Get_library_version,
    Get_processor_name,
    Get_version,
    Init,
    Init_thread,
    Is_finalized,
    Is_initialized,
    Is_thread_main,
    Pcontrol,
    Query_thread,
    Wtick,
    Wtime,
    _set_abort_status,
    get_vendor,
)
from ._mpi.errors import *
from ._mpi.errors import Error as Exception
from ._mpi.files.file import FILE_NULL, File
from ._mpi.handles.errhandlers import ERRHANDLER_NULL, ERRORS_ABORT, ERRORS_ARE_FATAL, ERRORS_RETURN, Errhandler
from ._mpi.handles.groups import GROUP_EMPTY, GROUP_NULL, Group
from ._mpi.handles.info import INFO_ENV, INFO_NULL, Info
from ._mpi.requests.request import REQUEST_NULL, Grequest, Prequest, Request
from ._mpi.requests.status import Status
from ._mpi.unsupported import NO_C_API as _NO_C_API
from ._mpi.unsupported import (
    SESSION_NULL,
    Close_port,
    Get_abi_fortran_info,
    Get_abi_info,
    Get_abi_version,
    Lookup_name,
    Open_port,
    Publish_name,
    Register_datarep,
    Session,
    Unpublish_name,
    _addressof,
    _handleof,
    _sizeof,
)
from ._mpi.windows.win import WIN_NULL, Win

memory = buffer  # its name before mpi4py 4

_send_buffer = _BsendBuffer()
Attach_buffer, Detach_buffer = _send_buffer.attach, _send_buffer.detach
Flush_buffer, Iflush_buffer = _send_buffer.flush, _send_buffer.start_flush

for _value in list(globals().values()):
    if isinstance(_value, type) and _value.__module__.startswith("collectives._mpi") and _value is not _BsendBuffer:
        _value.__module__ = __name__


def __getattr__(name: str) -> _Any:
    if name == "__pyx_capi__":
        raise ImportError(f"mpi4py's C API is not available. {_NO_C_API}: use a serial build of it, or a real MPI")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_environment.start()
