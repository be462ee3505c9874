"""Where this layer explains or refuses, and MPICH would hang, crash or go on."""

import mmap
import pickle

import numpy as np
import pytest
from mpi4py import MPI

import collectives

MISTAKES = {
    "call": lambda comm, odd: comm.Barrier() if odd else comm.Bcast(np.ones(1)),
    "root": lambda comm, odd: comm.Reduce(np.ones(1), np.ones(1), root=odd),
    "op": lambda comm, odd: comm.Allreduce(np.ones(1), np.ones(1), MPI.MAX if odd else MPI.SUM),
    "count": lambda comm, odd: comm.Allreduce(MPI.IN_PLACE, np.ones(1 + odd)),
    "type": lambda comm, odd: comm.Allreduce(MPI.IN_PLACE, np.ones(1, "i8" if odd else "f8")),
    "type of a folded op": lambda comm, odd: comm.Allreduce(MPI.IN_PLACE, np.ones(1, "i8" if odd else "u8"), MPI.LXOR),
    "op on objects": lambda comm, odd: comm.allreduce(1, MPI.MAX if odd else MPI.SUM),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_ranks_that_disagree_get_a_report_with_their_own_line(mistake):
    comm, call = MPI.COMM_WORLD.Dup(), MISTAKES[mistake]
    with pytest.raises(collectives.MismatchError, match=f"beyond_mpich.py:{call.__code__.co_firstlineno}"):
        call(comm, int(comm.rank == 1))
        comm.Barrier()  # a rank that only sends learns of it here


def test_persistent_collectives_that_share_a_duplicate_are_not_mixed_up():
    comm = MPI.COMM_WORLD.Dup()
    requests = [comm.Allreduce_init(MPI.IN_PLACE, np.ones(1)) for _ in range(17)]
    request = requests[16 if comm.rank == 1 else 0]
    with pytest.raises(collectives.MismatchError, match=r"Allreduce_init\[16\]"):
        request.Start(), request.Wait()


def test_it_works_beside_our_own_calls():
    world = collectives.init()
    world.send(np.ones(1), world.rank)
    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Iprobe(), world.recv()) == (world.rank, False, 1)
    assert MPI is collectives.MPI


def test_a_count_cannot_pass_the_end_of_a_buffer(comm):
    with pytest.raises(ValueError, match="reach the bytes 0 to 24, but the buffer has 16"):
        comm.Recv([np.ones(2), 3, MPI.DOUBLE])


def test_a_group_cannot_include_a_rank_twice(comm, error_class):
    assert error_class(comm.group.Incl, [1, 1]) == MPI.ERR_RANK


def test_a_pickled_struct_keeps_its_extent():
    """A window sends its datatypes as pickles."""
    packed = MPI.DOUBLE.Create_resized(0, 9)
    assert pickle.loads(pickle.dumps(MPI.Datatype.Create_struct([1, 1], [0, 9], [packed, packed]))).extent == 18


def test_a_gpus_own_memory_is_refused(comm):
    unreadable = mmap.mmap(-1, 4096, prot=0)  # as such memory looks to the CPU

    class OnGpu:
        def __init__(self):
            self.__cuda_array_interface__ = {"data": (MPI.Get_address(unreadable), 0), "shape": (1,), "typestr": "<f8"}

    with pytest.raises(BufferError, match="copy it to the CPU"):
        comm.Send(OnGpu(), 0)


def test_an_unsupported_call_says_its_name(comm):
    win = MPI.Win.Create(np.zeros(1), comm=comm)
    calls = {"Spawn": comm.Spawn, "Open_port": MPI.Open_port, "Session.Init": MPI.Session.Init}
    for name, call in {**calls, "Win.Lock": lambda: win.Lock((comm.rank + 1) % 3)}.items():
        with pytest.raises(NotImplementedError, match=name):
            call()
    win.Free()


def test_compiled_extensions_are_refused():
    with pytest.raises(ImportError, match="linked to one cannot work"):
        MPI.__pyx_capi__  # noqa: B018
    with pytest.raises(NotImplementedError, match="linked to one cannot work"):
        MPI._addressof(MPI.COMM_WORLD)
    # Cython compares this with the size of mpi4py's structs, and refuses a type that is smaller.
    assert max(kind.__basicsize__ for kind in (MPI.Comm, MPI.Intracomm, MPI.Info, MPI.Status, MPI.Datatype)) < 32


def test_the_contents_of_a_datatype_are_in_the_standards_order():
    """mpi4py on MPICH calls the constructors for large counts, and so gets most of these in the third list."""
    double, cyclic = MPI.DOUBLE, MPI.DISTRIBUTE_CYCLIC
    for datatype, integers, addresses in [
        (double.Create_vector(4, 2, 6), [4, 2, 6], []),
        (double.Create_hvector(4, 2, 48), [4, 2], [48]),
        (double.Create_indexed_block(3, [7, 0]), [2, 3, 7, 0], []),
        (double.Create_hindexed([1, 3], [16, 40]), [2, 1, 3], [16, 40]),
        (MPI.Datatype.Create_struct([3], [16], [double]), [1, 3], [16]),
        (double.Create_resized(8, 24), [], [8, 24]),
        (double.Create_subarray([4, 6], [2, 3], [1, 2]), [2, 4, 6, 2, 3, 1, 2, MPI.ORDER_C], []),
        (double.Create_darray(4, 3, [9], [cyclic], [2], [4]), [4, 3, 1, 9, cyclic, 2, 4, MPI.ORDER_C], []),
    ]:
        assert datatype.contents == (integers, addresses, [], [double])
        assert datatype.envelope[:4] == (len(integers), len(addresses), 0, 1)


def test_what_cannot_be_right_is_refused_with_its_error_class(comm, error_class):
    x, table, double = np.ones(2), np.ones(3), MPI.DOUBLE
    for expected, call, *args in [
        (MPI.ERR_TRUNCATE, comm.Allgather, x, table),
        (MPI.ERR_BUFFER, comm.Gather, MPI.IN_PLACE, None, (comm.rank + 1) % 3),
        (MPI.ERR_BUFFER, comm.Reduce, MPI.IN_PLACE, x, MPI.SUM, (comm.rank + 1) % 3),
        (MPI.ERR_RANK, comm.isend, 0, 3),
        (MPI.ERR_RANK, comm.Irecv, x, 3),
        (MPI.ERR_TAG, comm.Sendrecv, x, 0, -2, x.copy()),
        (MPI.ERR_ARG, comm.Split, -5),
        (MPI.ERR_GROUP, MPI.COMM_SELF.Create, comm.group),
        (MPI.ERR_DIMS, comm.Create_cart, [2, 2]),
        (MPI.ERR_ARG, comm.Create_cart, [3], [comm.rank == 1]),
        (MPI.ERR_ARG, comm.Create_graph, [1, 2], [1, 2]),
        (MPI.ERR_DIMS, MPI.Compute_dims, 7, [2, 0]),
        (MPI.ERR_COMM, MPI.COMM_WORLD.Free),
        (MPI.ERR_KEYVAL, comm.Get_attr, MPI.Win.Create_keyval()),
        (MPI.ERR_COUNT, double.Create_contiguous, -1),
        (MPI.ERR_ARG, double.Create_subarray, [4], [2], [3]),
        (MPI.ERR_TRUNCATE, double.Pack, x, bytearray(16), 1, comm),
        (MPI.ERR_CONVERSION, MPI.LONG.Pack_external, "external32", np.array([2**31]), bytearray(4), 0),
    ]:
        assert error_class(call, *args) == expected, call
    for call, *args in [
        (comm.Alltoall, x, x.copy()),
        (comm.Allreduce, x, table),
        (comm.Allgatherv, x[:1], [table, [1, 1]]),
        (comm.Allgatherv, x[:1], [table, [1, 1, 2]]),
        (comm.Allgatherv, x[:1], [table, [1, 1, 1], [0, 1, -1], double]),
        (comm.Reduce_scatter, table, x, [1, 1, 1]),
        (comm.Send, [bytearray(9), double], 0),
        (comm.alltoall, [1, 2]),
    ]:
        with pytest.raises(ValueError):
            call(*args)
    assert comm.allreduce(1) == 3 and not comm.Iprobe()


def test_a_receive_that_must_be_unpacked_can_be_freed_only_once_it_is_done(comm):
    into = np.zeros(3)
    request = comm.Irecv([into, 1, MPI.DOUBLE.Create_vector(2, 1, 2).Commit()])
    with pytest.raises(NotImplementedError, match=r"Request\.Free"):
        request.Free()
    comm.Ssend(np.ones(2), comm.rank), request.Free()
    assert into.tolist() == [1, 0, 1]


def test_files_and_windows_refuse_what_would_lose_data(comm, ring, error_class, tmp_path):
    file = MPI.File.Open(comm, comm.bcast(tmp_path / "data"), MPI.MODE_RDWR | MPI.MODE_CREATE)
    file.Set_view(0, MPI.INT)
    assert error_class(file.Set_size, comm.rank) == MPI.ERR_NOT_SAME and error_class(file.Write, b"12345") == MPI.ERR_IO
    assert error_class(file.Seek, -1) == error_class(file.Write_at, -1, b"1234") == MPI.ERR_ARG
    file.Close()
    win = MPI.Win.Create(np.zeros(2), 8, comm=comm)
    win.Fence()
    assert error_class(win.Put, np.ones(2), 0, (0, 1, MPI.DOUBLE)) == MPI.ERR_TYPE
    assert error_class(win.Put, np.ones(1), 0, -1) == MPI.ERR_RMA_RANGE
    win.Put(np.ones(1), ring[1])
    assert error_class(win.Free) == MPI.ERR_RMA_SYNC
    win.Fence(), win.Free()
