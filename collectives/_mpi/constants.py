"""MPI's named integers and markers. The error classes are in `errors.py`."""

from enum import Enum

VERSION, SUBVERSION = 4, 1

UNDEFINED = -32766
ANY_SOURCE = ANY_TAG = -1  # the engine's wildcard
PROC_NULL = -2
ROOT = -3

KEYVAL_INVALID, TAG_UB, IO, WTIME_IS_GLOBAL, UNIVERSE_SIZE, APPNUM, LASTUSEDCODE = range(7)
WIN_BASE, WIN_SIZE, WIN_DISP_UNIT, WIN_CREATE_FLAVOR, WIN_MODEL = range(7, 12)
WIN_FLAVOR = WIN_CREATE_FLAVOR

ORDER_C, ORDER_FORTRAN = 56, 57
ORDER_F = ORDER_FORTRAN
TYPECLASS_REAL, TYPECLASS_INTEGER, TYPECLASS_COMPLEX, TYPECLASS_LOGICAL = range(1, 5)
DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_NONE = range(121, 124)
DISTRIBUTE_DFLT_DARG = -49767
COMBINER_NAMED, COMBINER_DUP, COMBINER_CONTIGUOUS, COMBINER_VECTOR, COMBINER_HVECTOR = range(1, 6)
COMBINER_INDEXED, COMBINER_HINDEXED, COMBINER_INDEXED_BLOCK, COMBINER_HINDEXED_BLOCK = range(6, 10)
COMBINER_STRUCT, COMBINER_SUBARRAY, COMBINER_DARRAY, COMBINER_RESIZED, COMBINER_VALUE_INDEX = range(10, 15)
COMBINER_F90_INTEGER, COMBINER_F90_REAL, COMBINER_F90_COMPLEX = range(15, 18)

F_SOURCE, F_TAG, F_ERROR, F_STATUS_SIZE = 2, 3, 4, 5
IDENT, CONGRUENT, SIMILAR, UNEQUAL = range(4)
GRAPH, CART, DIST_GRAPH = range(1, 4)
UNWEIGHTED, WEIGHTS_EMPTY = -10, -11
COMM_TYPE_SHARED, COMM_TYPE_HW_GUIDED, COMM_TYPE_HW_UNGUIDED, COMM_TYPE_RESOURCE_GUIDED = range(1, 5)
BSEND_OVERHEAD = 96

WIN_FLAVOR_CREATE, WIN_FLAVOR_ALLOCATE, WIN_FLAVOR_DYNAMIC, WIN_FLAVOR_SHARED = range(1, 5)
WIN_SEPARATE, WIN_UNIFIED = 1, 2
MODE_NOCHECK, MODE_NOSTORE, MODE_NOPUT, MODE_NOPRECEDE, MODE_NOSUCCEED = 1024, 2048, 4096, 8192, 16384
LOCK_EXCLUSIVE, LOCK_SHARED = 234, 235

MODE_CREATE, MODE_RDONLY, MODE_WRONLY, MODE_RDWR, MODE_DELETE_ON_CLOSE = 1, 2, 4, 8, 16
MODE_UNIQUE_OPEN, MODE_EXCL, MODE_APPEND, MODE_SEQUENTIAL = 32, 64, 128, 256
SEEK_SET, SEEK_CUR, SEEK_END = 600, 602, 604
DISPLACEMENT_CURRENT = DISP_CUR = -54278278

THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE = range(4)

MAX_PROCESSOR_NAME = MAX_OBJECT_NAME = MAX_DATAREP_STRING = 128
MAX_PSET_NAME_LEN = MAX_STRINGTAG_LEN = 256
MAX_INFO_KEY, MAX_INFO_VAL = 255, 1024
MAX_ERROR_STRING, MAX_PORT_NAME, MAX_LIBRARY_VERSION_STRING = 512, 1024, 8192


class _Marker(Enum):
    """A constant that a program passes in place of a buffer."""

    def __repr__(self) -> str:
        return self.name

    def __int__(self) -> int:
        return int(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)


class BottomType(_Marker):
    """The type of `BOTTOM`, the buffer at address 0, for a datatype whose displacements are addresses.

    >>> whole = MPI.LONG.Create_hindexed([2], [MPI.Get_address(x)])
    >>> comm.Sendrecv([MPI.BOTTOM, 1, whole], peer, recvbuf=y)
    >>> y
    array([1, 2])
    """

    BOTTOM = 0


class InPlaceType(_Marker):
    """The type of `IN_PLACE`, which says that a collective's other buffer holds this rank's own data.

    >>> comm.Allreduce(MPI.IN_PLACE, x)
    >>> x
    array([2, 4])
    """

    IN_PLACE = -1


class BufferAutomaticType(_Marker):
    """The type of `BUFFER_AUTOMATIC`, which lets buffered sends find their own memory, as here they always do.

    >>> comm.Attach_buffer(MPI.BUFFER_AUTOMATIC)
    """

    BUFFER_AUTOMATIC = -2


BOTTOM, IN_PLACE, BUFFER_AUTOMATIC = BottomType.BOTTOM, InPlaceType.IN_PLACE, BufferAutomaticType.BUFFER_AUTOMATIC

__all__ = [name for name in dir() if name.isupper() or name.endswith("Type")]
