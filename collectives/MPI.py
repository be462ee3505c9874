"""The interface of `mpi4py.MPI` 4.1, with no MPI library under it. Importing it joins the job."""

# `X as X` tells type checkers that a name is public. Sorting would give each of those a statement of its own.
# ruff: noqa: F401, F403, I001

from typing import Any as _Any

from ._mpi import environment as _environment
from ._mpi.comm.calls.bsend_buffer import BsendBuffer as _BsendBuffer
from ._mpi.comm.calls.matched_probes import (
    MESSAGE_NO_PROC as MESSAGE_NO_PROC,
    MESSAGE_NULL as MESSAGE_NULL,
    Message as Message,
)
from ._mpi.comm.communicators import (
    COMM_NULL as COMM_NULL,
    COMM_SELF as COMM_SELF,
    COMM_WORLD as COMM_WORLD,
    Cartcomm as Cartcomm,
    Comm as Comm,
    Distgraphcomm as Distgraphcomm,
    Graphcomm as Graphcomm,
    Intercomm as Intercomm,
    Intracomm as Intracomm,
    Topocomm as Topocomm,
)
from ._mpi.comm.topologies import Compute_dims as Compute_dims
from ._mpi.comm.util_support import _comm_lock, _comm_lock_table, _commctx_inter, _commctx_intra
from ._mpi.constants import *
from ._mpi.data.buffers import (
    Aint_add as Aint_add,
    Aint_diff as Aint_diff,
    Alloc_mem as Alloc_mem,
    Free_mem as Free_mem,
    Get_address as Get_address,
    buffer as buffer,
)
from ._mpi.data.datatypes import BY_CODE as _typedict
from ._mpi.data.datatypes import Datatype as Datatype, _typealign, _typecode
from ._mpi.data.ops import (
    BAND as BAND,
    BOR as BOR,
    BXOR as BXOR,
    LAND as LAND,
    LOR as LOR,
    LXOR as LXOR,
    MAX as MAX,
    MAXLOC as MAXLOC,
    MIN as MIN,
    MINLOC as MINLOC,
    NO_OP as NO_OP,
    OP_NULL as OP_NULL,
    PROD as PROD,
    REPLACE as REPLACE,
    SUM as SUM,
    Op as Op,
)
from ._mpi.data.pickling import Pickle as Pickle, pickle as pickle
from ._mpi.data.predefined import *
from ._mpi.environment import (
    Finalize as Finalize,
    Get_hw_resource_info as Get_hw_resource_info,
    Get_library_version as Get_library_version,
    Get_processor_name as Get_processor_name,
    Get_version as Get_version,
    Init as Init,
    Init_thread as Init_thread,
    Is_finalized as Is_finalized,
    Is_initialized as Is_initialized,
    Is_thread_main as Is_thread_main,
    Pcontrol as Pcontrol,
    Query_thread as Query_thread,
    Wtick as Wtick,
    Wtime as Wtime,
    _set_abort_status,
    get_vendor as get_vendor,
)
from ._mpi.errors import *
from ._mpi.errors import Error as _Error
from ._mpi.files.file import FILE_NULL as FILE_NULL, File as File
from ._mpi.handles.errhandlers import (
    ERRHANDLER_NULL as ERRHANDLER_NULL,
    ERRORS_ABORT as ERRORS_ABORT,
    ERRORS_ARE_FATAL as ERRORS_ARE_FATAL,
    ERRORS_RETURN as ERRORS_RETURN,
    Errhandler as Errhandler,
)
from ._mpi.handles.groups import GROUP_EMPTY as GROUP_EMPTY, GROUP_NULL as GROUP_NULL, Group as Group
from ._mpi.handles.info import INFO_ENV as INFO_ENV, INFO_NULL as INFO_NULL, Info as Info
from ._mpi.requests.generalized import Grequest as Grequest
from ._mpi.requests.request import (
    REQUEST_NULL as REQUEST_NULL,
    Prequest as Prequest,
    Request as Request,
)
from ._mpi.requests.status import Status as Status
from ._mpi.unsupported import NO_C_API as _NO_C_API
from ._mpi.unsupported import (
    SESSION_NULL as SESSION_NULL,
    Close_port as Close_port,
    Get_abi_fortran_info as Get_abi_fortran_info,
    Get_abi_info as Get_abi_info,
    Get_abi_version as Get_abi_version,
    Lookup_name as Lookup_name,
    Open_port as Open_port,
    Publish_name as Publish_name,
    Register_datarep as Register_datarep,
    Session as Session,
    Unpublish_name as Unpublish_name,
    _addressof,
    _handleof,
    _sizeof,
)
from ._mpi.windows.win import WIN_NULL as WIN_NULL, Win as Win

Exception = _Error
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
