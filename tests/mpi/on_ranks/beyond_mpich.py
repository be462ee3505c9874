"""Where this layer explains or refuses, and MPICH would hang, crash or go on."""

import mmap
import sys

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


def test_the_common_calls_on_plain_arrays_take_their_short_paths(comm, ring):
    x, into, table, entered = np.ones(3), np.ones(3), np.ones((3, 3)), set()
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code.co_name))
    try:
        comm.Bcast(x), comm.Alltoall(x, into), comm.Allgather(x, table), comm.Gather(x, table), comm.Scatter(table, x)
        for reduction in comm.Reduce, comm.Allreduce, comm.Scan, comm.Exscan:
            reduction(x, into), reduction([x, MPI.DOUBLE], into, MPI.MAX)
        requests = [comm.Irecv(into, ring[0]), comm.Isend(x, ring[1])]
        MPI.Request.Waitany(requests), MPI.Request.Waitany(requests)
        MPI.Request.Testany(requests := [comm.Iallreduce(x, into)]), MPI.Request.Waitall([*filter(None, requests)])
    finally:
        sys.setprofile(None)
    assert "Exscan" in entered and not entered & {"region_of", "_done_among"}


def test_a_count_cannot_pass_the_end_of_a_buffer(comm):
    with pytest.raises(ValueError, match="reach the bytes 0 to 24, but the buffer has 16"):
        comm.Recv([np.ones(2), 3, MPI.DOUBLE])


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
