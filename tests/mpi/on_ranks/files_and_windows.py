import os

import numpy as np
import pytest
from mpi4py import MPI


@pytest.fixture
def path(comm, tmp_path):
    return comm.bcast(tmp_path / "data")


@pytest.fixture
def file(comm, path):
    opened = MPI.File.Open(comm, path, MPI.MODE_RDWR | MPI.MODE_CREATE)
    yield opened
    opened.Close()
    comm.Barrier()
    assert os.listdir(path.parent) == ["data"]


def test_views_interleave_the_ranks_columns(comm, path, file):
    whole = np.arange(24.0).reshape(4, 6)
    mine = whole[:, 2 * comm.rank : 2 * comm.rank + 2].copy()
    file.Set_view(16, MPI.DOUBLE, MPI.DOUBLE.Create_subarray([4, 6], [4, 2], [0, 2 * comm.rank]).Commit())
    file.Write_all(mine)
    file.Sync(), comm.Barrier()
    assert (np.fromfile(path, offset=16) == whole.ravel()).all() and file.Get_position() == 8
    into = np.zeros(4)
    file.Iread_at(3, into).Wait()
    assert (into == mine.ravel()[3:7]).all() and file.Get_byte_offset(3) == 16 + 8 * mine.ravel()[3]
    file.Seek(-1, MPI.SEEK_END)
    assert file.Get_position() == 7


def test_a_filetype_repeats_at_its_extent(comm, path, file):
    """Of every 6 bytes after the first, each rank sees 2."""
    file.Set_view(1, MPI.BYTE, MPI.BYTE.Create_subarray([6], [2], [2 * comm.rank]).Commit())
    mine = [b"abcdef", b"ABCDEF", b"012345"][comm.rank]
    file.Write_at(3, mine[3:]), file.Write(mine[:3])
    file.Sync(), comm.Barrier()
    assert path.read_bytes() == b"\0abAB01cdCD23efEF45" and file.Get_byte_offset(5) == 14 + 2 * comm.rank
    file.Seek(-4, MPI.SEEK_END)
    file.Read(into := bytearray(4))
    assert into == mine[2:]


def test_a_read_stops_at_the_end(comm, file):
    file.Set_size(5)
    status = MPI.Status()
    file.Read_at(2, bytearray(10), status)
    assert status.count == 3


def test_the_shared_pointer(comm, path, file):
    file.Write_ordered(b"abc"[comm.rank : comm.rank + 1] * comm.rank)
    for _ in range(20):
        file.Write_shared(str(comm.rank).encode())
    file.Sync(), comm.Barrier()
    text = path.read_text()
    assert text[:3] == "bcc" and sorted(text[3:]) == sorted("012" * 20) and file.Get_position_shared() == 63
    file.Seek_shared(-63, MPI.SEEK_CUR)
    into = bytearray(1)
    file.Read_ordered(into)
    assert into.decode() == "bcc"[comm.rank]


def test_all_ranks_learn_why_a_file_does_not_open(comm, path, error_class):
    assert error_class(MPI.File.Open, comm, path) == MPI.ERR_NO_SUCH_FILE
    create = MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_EXCL
    MPI.File.Open(comm, path, create).Close()
    assert error_class(MPI.File.Open, comm, path, create) == MPI.ERR_FILE_EXISTS
    file = MPI.File.Open(comm, f"ufs:{path}")
    assert error_class(file.Write, b"x") == MPI.ERR_READ_ONLY
    file.Close()


@pytest.mark.parametrize("flavor", ["Create", "Allocate", "Allocate_shared"])
def test_accesses_between_fences(comm, ring, flavor, error_class):
    win = getattr(MPI.Win, flavor)(np.zeros(4) if flavor == "Create" else 32, 8, comm=comm)
    mine, fetched = np.frombuffer(win.tomemory()), np.zeros(2)
    mine[:] = 0
    win.Fence()
    reused = np.full(2, comm.rank + 1.0)
    win.Put(reused, ring[1], (0, 1, MPI.DOUBLE.Create_vector(2, 1, 2).Commit()))
    reused[:] = -1
    win.Accumulate(np.ones(1), 0, 3)
    assert error_class(win.Put, np.ones(2), 0, 3) == MPI.ERR_RMA_RANGE
    win.Fence()
    win.Get(fetched, 0, 2)
    win.Fence(MPI.MODE_NOSUCCEED)
    assert mine.tolist() == [ring[0] + 1, 0, ring[0] + 1, 0 if comm.rank else 3] and fetched.tolist() == [3, 3]
    assert error_class(win.Get, fetched, 0) == MPI.ERR_RMA_SYNC
    win.Free()


def test_a_shared_window_is_one_memory_with_locks(comm):
    win = MPI.Win.Allocate_shared(16 * (comm.rank == 1), 8, comm=comm)
    counters, ticket, tickets = np.frombuffer(win.Shared_query(1)[0], int), np.zeros(1, int), []
    counters[:] = 0
    comm.Barrier()
    for _ in range(50):
        win.Lock(1)
        seen = counters[0]
        os.sched_yield()
        counters[0] = seen + 1
        win.Unlock(1)
        win.Lock(1, MPI.LOCK_SHARED), win.Fetch_and_op(np.ones(1, int), ticket, 1, 1), win.Unlock(1)
        tickets += ticket.tolist()
    assert sorted(comm.allreduce(tickets)) == list(range(150)) and counters.tolist() == [150, 150]
    win.Free()
