import os
from concurrent.futures import ThreadPoolExecutor, as_completed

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


def test_of_two_threads_that_want_one_lock_the_second_is_refused(comm):
    win = MPI.Win.Allocate(8, comm=comm)
    if comm.rank == 0:
        win.Lock(0)
    comm.Barrier()
    if comm.rank == 0:
        comm.recv(source=1), win.Unlock(0)
    elif comm.rank == 1:
        with ThreadPoolExecutor(2) as pool:
            outcomes = as_completed([pool.submit(win.Lock, 0) for _ in range(2)])
            refusal = next(outcomes).exception()
            comm.send("unlock", 0)
            assert refusal.Get_error_class() == MPI.ERR_RMA_SYNC and next(outcomes).exception() is None
        win.Unlock(0)
    win.Free()


def test_the_individual_pointer_counts_etypes_and_a_new_view_resets_it(comm, file):
    if comm.rank == 0:
        file.Write(np.arange(6, dtype="i"))
    file.Seek_shared(5), file.Sync(), comm.Barrier(), file.Sync()
    file.Set_view(4, MPI.INT)
    assert (file.Get_position(), file.Get_position_shared(), file.Get_view()[:2]) == (0, 0, (4, MPI.INT))
    into, status = np.zeros(3, "i"), MPI.Status()
    file.Seek(2), file.Seek(-1, MPI.SEEK_CUR)
    file.Read([into, 1, MPI.INT.Create_vector(2, 1, 2).Commit()])
    assert into.tolist() == [2, 0, 3] and file.Get_position() == 3
    file.Read_all_begin(into[:1]), file.Read_all_end(into[:1], status)
    assert into.tolist() == [4, 0, 3] and status.Get_count(MPI.INT) == 1
    file.Read(into, status)
    assert into[0] == 5 and status.Get_count(MPI.INT) == 1
    file.Iread_at_all(comm.rank, into).Wait()
    assert into.tolist() == [comm.rank + 1, comm.rank + 2, comm.rank + 3]


def test_only_set_size_shortens_a_file(comm, file):
    for resize, size, expected in (file.Preallocate, 8, 8), (file.Preallocate, 4, 8), (file.Set_size, 3, 3):
        resize(size)
        assert file.size == expected
        comm.Barrier()


def test_the_modes_of_opening(comm, path, error_class):
    if comm.rank == 0:
        path.write_bytes(b"old")
    comm.Barrier()
    file = MPI.File.Open(comm, path, MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_APPEND)
    assert file.Get_position() == file.Get_position_shared() == 3
    assert error_class(file.Read, bytearray(1)) == MPI.ERR_ACCESS
    comm.Barrier(), file.Write_ordered(str(comm.rank).encode()), file.Close(), comm.Barrier()
    assert path.read_bytes() == b"old012" and not file
    MPI.File.Open(comm, path, MPI.MODE_RDONLY | MPI.MODE_DELETE_ON_CLOSE).Close(), comm.Barrier()
    assert not path.exists() and error_class(MPI.File.Delete, path) == MPI.ERR_NO_SUCH_FILE
    assert error_class(MPI.File.Open, comm, path, MPI.MODE_RDONLY | MPI.MODE_CREATE) == MPI.ERR_AMODE


@pytest.mark.parametrize("flavor", ["Create", "Allocate"])
def test_accesses_that_fetch_count_in_the_targets_unit(comm, ring, flavor):
    units = [8, 1, 4]
    win = getattr(MPI.Win, flavor)(np.zeros(5, int) if flavor == "Create" else 40, units[comm.rank], comm=comm)
    mine, before, seven = np.frombuffer(win.tomemory(), int), np.zeros((5, 1), int), np.array([7])
    mine[:] = np.arange(5) + 10 * comm.rank
    target, old, step = ring[1], 10 * ring[1], 8 // units[ring[1]]
    guesses = np.array([[old + 3], [old + 3]])
    win.Fence()
    win.Get_accumulate(seven, before[0], target, 0, MPI.NO_OP)
    win.Get_accumulate(seven, before[1], target, step, MPI.PROD)
    win.Fetch_and_op(seven, before[2], target, 2 * step, MPI.REPLACE)
    win.Compare_and_swap(seven, guesses[0], before[3], target, 3 * step)
    win.Compare_and_swap(seven, guesses[1], before[4], target, 4 * step)
    win.Put(seven, MPI.PROC_NULL)
    win.Fence()
    assert before.ravel().tolist() == list(range(old, old + 5))
    assert mine.tolist() == [10 * comm.rank, 70 * comm.rank + 7, 7, 7, 10 * comm.rank + 4]
    assert win.attrs == (MPI.Get_address(mine), 40, units[comm.rank])
    assert win.flavor == getattr(MPI, f"WIN_FLAVOR_{flavor.upper()}")
    win.Free()


def test_the_parts_of_a_shared_window_lie_end_to_end(comm, error_class):
    win = MPI.Win.Allocate_shared(3 * comm.rank, comm.rank + 1, comm=comm)
    (first, _), (second, unit) = win.Shared_query(MPI.PROC_NULL), win.Shared_query(2)
    assert (len(first), len(second), unit, second.address - first.address) == (3, 6, 3, 3)
    assert error_class(win.Unlock, 1) == MPI.ERR_RMA_SYNC
    win.Lock_all()
    win.Rput(bytes([comm.rank + 1]), 1 + comm.rank // 2, int(comm.rank > 0)).Wait()
    win.Flush_all(), comm.Barrier()  # all ranks hold their shared locks at once
    win.Rget(into := bytearray(1), 2, 1).Wait()
    win.Unlock_all()
    assert (first[0], first[2], second[3], into[0]) == (1, 2, 3, 3)
    win.Free()


def test_a_sequential_files_view_can_begin_at_the_shared_pointer(comm, path):
    file = MPI.File.Open(comm, path, MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_SEQUENTIAL)
    file.Write_shared(b"-"), comm.Barrier()
    file.Set_view(MPI.DISPLACEMENT_CURRENT, MPI.SHORT)
    file.Write_ordered([str(comm.rank).encode() * 2, MPI.SHORT]), file.Close(), comm.Barrier()
    assert path.read_bytes() == b"---001122"
