import copy
import pickle

import numpy as np
import pytest
from mpi4py import MPI


def test_split_create_and_compare(comm):
    backwards = comm.Split(0, -comm.rank)
    assert backwards.allgather(comm.rank) == [2, 1, 0] and backwards.Compare(comm) == MPI.SIMILAR
    assert not comm.Split(MPI.UNDEFINED) and comm.Split_type(MPI.COMM_TYPE_SHARED).Compare(comm) == MPI.CONGRUENT
    group = comm.group.Incl([2, 0])
    assert group.Translate_ranks() == [2, 0] and MPI.Group.Difference(comm.group, group).Translate_ranks() == [1]
    for made in comm.Create(group), comm.Create_group(group):
        assert not made if comm.rank == 1 else made.allgather(comm.rank) == [2, 0]


def test_handles_copy_pickle_and_subclass(comm):
    class Mine(MPI.Intracomm):
        pass

    assert pickle.loads(pickle.dumps(MPI.COMM_WORLD)) is copy.copy(MPI.COMM_WORLD) is MPI.COMM_WORLD
    assert Mine(comm) == comm == MPI.Comm.f2py(comm.py2f()) and type(Mine(comm).Dup()) is Mine
    with pytest.raises(ValueError):
        pickle.dumps(comm)


def test_attributes_are_copied_and_deleted(comm):
    deleted = []
    key = MPI.Comm.Create_keyval(lambda comm, key, value: value + 1, lambda comm, key, value: deleted.append(value))
    comm.Set_attr(key, 1)
    comm.Dup().Free()
    comm.Delete_attr(key)
    assert deleted == [2, 1] and comm.Get_attr(key) is None and MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) >= 32767


def test_an_error_handler_is_called(comm, error_class):
    seen = []
    comm.Set_errhandler(MPI.Comm.Create_errhandler(lambda comm, code: seen.append(MPI.Get_error_class(code))))
    assert [error_class(comm.Send, np.ones(1), 9)] == seen == [MPI.ERR_RANK]


def test_an_error_handler_receives_its_own_object(comm):
    seen, grid, win = [], comm.Create_cart([3]), MPI.Win.Allocate(8, comm=comm)
    for owner in grid, win, MPI.FILE_NULL:
        before, handler = owner.Get_errhandler(), owner.Create_errhandler(lambda handle, code: seen.append(handle))
        owner.Set_errhandler(handler)
        assert before == MPI.ERRORS_RETURN and owner.Get_errhandler() == handler
        owner.Call_errhandler(MPI.ERR_OTHER)
        owner.Set_errhandler(before)
    assert seen == [grid, win, MPI.FILE_NULL] and list(map(type, seen)) == [MPI.Cartcomm, MPI.Win, MPI.File]
    grid.Free(), win.Free()


def test_compute_dims():
    assert [MPI.Compute_dims(*case) for case in [(72, 2), (12, [0, 3, 0]), (7, 3)]] == [[9, 8], [2, 3, 2], [7, 1, 1]]


def test_a_grid_with_edges(comm):
    grid = comm.Create_cart([3, 1], [False, True])
    before, after = [MPI.PROC_NULL, 0, 1][comm.rank], [1, 2, MPI.PROC_NULL][comm.rank]
    assert grid.Shift(0, 1) == (before, after) and grid.coords == [comm.rank, 0] and grid.Sub([False, True]).size == 1
    assert grid.neighbor_allgather(comm.rank)[:2] == [None if rank < 0 else rank for rank in (before, after)]


def test_on_a_periodic_axis_of_two_the_directions_stay_apart(comm):
    if grid := comm.Create_cart([2], [True]):
        into = np.zeros(2, int)
        grid.Ineighbor_alltoall(np.array([1, 2]) + 10 * comm.rank, into).Wait()
        assert into.tolist() == [[12, 11], [2, 1]][comm.rank]
    assert bool(grid) == (comm.rank < 2)


def test_graphs(comm, ring):
    star = comm.Create_graph([2, 3, 4], [1, 2, 0, 0])
    assert star.neighbor_allgather(comm.rank) == star.neighbors == ([0] if comm.rank else [1, 2])
    cycle = comm.Create_dist_graph(*(([0, 1, 2], [1, 1, 1], [1, 2, 0]) if comm.rank == 0 else ([], [], [])))
    assert cycle.inoutedges == ([ring[0]], [ring[1]]) and cycle.neighbor_alltoall([comm.rank]) == [ring[0]]


def test_an_intercommunicator(comm):
    alone = comm.rank == 1
    inter = comm.Split(alone).Create_intercomm(0, comm, 0 if alone else 1)
    remote = [0, 2] if alone else [1]
    assert inter.remote_group.Translate_ranks() == inter.Dup().allgather(comm.rank) == remote
    total = np.zeros(1, int)
    inter.Allreduce(np.array([comm.rank + 1]), total)
    assert total[0] == (4 if alone else 2)
    inter.Bcast(total, 1 if alone else MPI.ROOT if inter.rank == 1 else MPI.PROC_NULL)
    assert total[0] == 2
    status = MPI.Status()
    if alone:
        assert inter.recv(status=status) == "hello" and status.source == 1
    elif inter.rank == 1:
        inter.send("hello", 0)
    assert inter.Merge(not alone).allgather(comm.rank) == [1, 0, 2]


def test_a_status_of_an_intercommunicator_names_a_rank_of_the_remote_group(comm):
    alone = comm.rank == 1
    inter = comm.Split(alone).Create_intercomm(0, comm, 0 if alone else 1)
    x, status = np.zeros(1), MPI.Status()
    receives = [
        lambda: inter.Recv(x, status=status),
        lambda: inter.Irecv(x).Wait(status),
        lambda: (inter.Probe(status=status), inter.Recv(x)),
        lambda: inter.Mprobe(status=status).Recv(x),
    ]
    if comm.rank != 0:  # the last rank of each side talks to that of the other, so each side receives
        peer = inter.remote_size - 1
        for tag, receive in enumerate(receives):
            sending = inter.Isend(np.ones(1), peer, tag)
            receive(), sending.Wait()
            assert (status.source, status.tag, status.count) == (peer, tag, 8)
    inter.Barrier()
