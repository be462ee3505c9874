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


@pytest.fixture
def inter(comm):
    """Between the ranks 0 and 2 on one side, and 1 on the other."""
    alone = comm.rank == 1
    return comm.Split(alone).Create_intercomm(0, comm, 0 if alone else 1)


def test_an_intercommunicator(comm, inter):
    alone = comm.rank == 1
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


def test_a_status_of_an_intercommunicator_names_a_rank_of_the_remote_group(comm, inter):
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


def test_an_intercommunicators_collectives_exchange_with_the_other_side(comm, inter):
    remote, mine = ([0, 2] if comm.rank == 1 else [1]), np.array([comm.rank + 1])
    into, outgoing = np.zeros(len(remote), int), [10 * comm.rank + rank for rank in remote]
    inter.Allgather(mine, into)
    assert into.tolist() == [rank + 1 for rank in remote] and inter.allreduce([comm.rank]) == remote
    inter.Ialltoall(np.array(outgoing), into).Wait()
    assert into.tolist() == inter.alltoall(outgoing) == [10 * rank + comm.rank for rank in remote]
    inter.Reduce_scatter_block(np.array([1, 10]) * mine, part := np.zeros(2 // inter.size, int))
    assert part.tolist() == [[2], [4, 40], [20]][comm.rank]
    inter.Reduce_scatter(np.array([1, 10]) * mine, part, [len(part)] * inter.size, MPI.MAX)
    assert part.tolist() == [[2], [3, 30], [20]][comm.rank]


@pytest.mark.parametrize("root", [1, 2])
def test_an_intercommunicators_root_serves_only_the_other_side(comm, inter, root):
    served = [0, 2] if root == 1 else [1]
    named = MPI.ROOT if comm.rank == root else root - 1 if comm.rank in served else MPI.PROC_NULL
    mine, blocks, total = np.array([comm.rank + 1]), np.zeros(len(served), int), np.zeros(1, int)
    inter.Gather(mine, blocks, named), inter.Reduce(mine, total, MPI.SUM, named)
    inter.Scatter(10 * blocks, mine, named)
    gathered, shared = inter.gather(comm.rank, named), inter.bcast(comm.rank, named)
    scattered = inter.scatter(gathered, named)
    if comm.rank == root:
        assert (blocks.tolist(), total[0], gathered) == ([rank + 1 for rank in served], sum(blocks), served)
    else:
        assert (blocks.any(), total[0], gathered) == (False, 0, None)
    if comm.rank in served:
        assert (mine[0], shared, scattered) == (10 * comm.rank + 10, root, comm.rank)
    else:
        assert (mine[0], shared, scattered) == (comm.rank + 1, None, None)


def test_an_intercommunicator_splits_on_both_sides(comm, inter):
    assert (inter.is_inter, comm.is_inter, inter.Compare(inter.Dup())) == (True, False, MPI.CONGRUENT)
    backwards = inter.Split(0, -comm.rank)
    assert backwards.allgather(comm.rank) == ([2, 0] if comm.rank == 1 else [1])
    assert backwards.Compare(inter) == MPI.SIMILAR
    for made in inter.Split(comm.rank == 0), inter.Create(inter.group.Incl([inter.size - 1])):
        assert not made if comm.rank == 0 else made.sendrecv(comm.rank, 0) == 3 - comm.rank
    with pytest.raises(TypeError):
        MPI.Intracomm(inter)


def test_communicators_from_groups_alone(comm):
    backwards = MPI.Intracomm.Create_from_group(comm.group.Incl([2, 1, 0]))
    assert backwards.allgather(comm.rank) == [2, 1, 0]
    sides = [comm.group.Incl([2, 0]), comm.group.Incl([1])][:: -1 if comm.rank == 1 else 1]
    inter = MPI.Intercomm.Create_from_groups(sides[0], 0, sides[1], 0)
    assert inter.allgather(comm.rank) == ([2, 0] if comm.rank == 1 else [1])
    assert inter.Merge(comm.rank == 1).allgather(comm.rank) == [2, 0, 1]


def test_ranks_count_within_a_reordered_communicator(comm):
    backwards = comm.Split(0, -comm.rank)
    assert backwards.Split(0, 0).allgather(comm.rank) == [2, 1, 0]
    disjoint = backwards.Create(backwards.group.Incl([0] if comm.rank == 2 else [2, 1]))
    assert disjoint.allgather(comm.rank) == ([2] if comm.rank == 2 else [0, 1])
    assert (comm.Compare(comm), comm.Compare(disjoint)) == (MPI.IDENT, MPI.UNEQUAL)
    if comm.rank:
        assert backwards.Create_group(backwards.group.Incl([0, 1])).allgather(comm.rank) == [2, 1]


def test_groups_keep_the_order_of_their_first_operand(comm, error_class):
    everyone, backwards = comm.group, comm.group.Range_incl([(2, 0, -1)])
    ends, last = everyone.Range_incl([(0, 2, 2)]), backwards.Range_excl([(1, 2, 1)])
    made = [backwards, ends, MPI.Group.Union(last, everyone), MPI.Group.Intersection(backwards, ends)]
    assert [group.Translate_ranks() for group in made] == [[2, 1, 0], [0, 2], [2, 0, 1], [2, 0]]
    assert backwards.Excl([1]).Translate_ranks() == [2, 0] and ends.rank == [0, MPI.UNDEFINED, 1][comm.rank]
    assert backwards.Translate_ranks([0, 1, MPI.PROC_NULL], ends) == [1, MPI.UNDEFINED, MPI.PROC_NULL]
    assert [everyone.Compare(other) for other in (everyone.Dup(), backwards, ends)] == [
        MPI.IDENT,
        MPI.SIMILAR,
        MPI.UNEQUAL,
    ]
    assert error_class(everyone.Incl, [3]) == MPI.ERR_RANK
    (empty := everyone.Incl([])).Free()
    assert not empty and MPI.GROUP_EMPTY.size == 0


def test_a_duplicate_has_the_topology_and_only_the_attributes_that_are_copied(comm):
    deleted, grid = [], comm.Create_cart([3])
    copiers = [None, True, lambda *_: NotImplemented]
    keys = [MPI.Comm.Create_keyval(copier, lambda comm, key, value: deleted.append(value)) for copier in copiers]
    for key in keys:
        grid.Set_attr(key, "old"), grid.Set_attr(key, "new")
    grid.name = "grid"
    duplicate, request = grid.Idup()
    request.Wait()
    assert [duplicate.Get_attr(key) for key in keys] == [None, "new", None] and deleted == ["old"] * 3
    assert (type(duplicate), duplicate.dims, duplicate.name, grid.name) == (MPI.Cartcomm, [3], "", "grid")
    assert MPI.Comm.Free_keyval(keys[1]) == MPI.KEYVAL_INVALID
    duplicate.Free()
    assert deleted[3:] == ["new"]


def test_coordinates_wrap_only_on_a_periodic_axis(comm, ring, error_class):
    grid = comm.Create_cart([1, 3, 1], [False, True, False])
    assert grid.topo == ([1, 3, 1], [0, 1, 0], [0, comm.rank, 0]) and grid.Get_coords(2) == [0, 2, 0]
    assert grid.Get_cart_rank([0, -1, 0]) == 2 and error_class(grid.Get_cart_rank, [1, 0, 0]) == MPI.ERR_ARG
    assert grid.Shift(1, 2) == ring[::-1] and grid.inedges == [MPI.PROC_NULL] * 2 + [*ring] + [MPI.PROC_NULL] * 2
    assert grid.Sub([False, True, True]).topo == ([3, 1], [1, 0], [comm.rank, 0])
    assert (grid.topology, comm.topology) == (MPI.CART, MPI.UNDEFINED)


def test_graphs_can_be_read_back(comm, ring):
    pair = comm.Create_graph([0, 1, 2], [1, 0])
    assert not pair if comm.rank == 2 else (pair.topo, pair.Get_neighbors(1)) == (([1, 2], [1, 0]), [0])
    cycle = comm.Create_dist_graph([ring[0]], [1], [comm.rank], [10 + comm.rank])
    assert cycle.Get_dist_neighbors() == ([ring[0]], [ring[1]], ([10 + comm.rank], [10 + ring[1]]))
    cycle = comm.Create_dist_graph_adjacent([ring[0]], [ring[1]], [5], [6])
    assert cycle.Get_dist_neighbors()[2] == ([5], [6]) and cycle.Get_dist_neighbors_count() == (1, 1, True)
    assert comm.Create_dist_graph_adjacent([], []).Get_dist_neighbors() == ([], [], None)


def test_an_info_is_a_mapping_whose_copies_are_apart(error_class):
    info = MPI.Info.Create({"a": "1", "b": "2"})
    copies = [info.Dup(), pickle.loads(pickle.dumps(info))]
    info.Set("a", "3"), info.Delete("b"), info.update(c="4")
    assert [each.items() for each in copies] == [[("a", "1"), ("b", "2")]] * 2
    assert (dict(info), info.Get("b"), info.Get_nthkey(1), info.pop("c"), len(info)) == (
        {"a": "3", "c": "4"},
        None,
        "c",
        "4",
        1,
    )
    assert error_class(info.Delete, "b") == MPI.ERR_INFO_NOKEY and len(MPI.INFO_NULL) == 0


def test_a_program_adds_its_own_errors():
    kind = MPI.Add_error_class()
    code = MPI.Add_error_code(kind)
    MPI.Add_error_string(code, "too hot")
    error = MPI.Exception(code)
    assert (error.error_class, error.error_string, int(error)) == (kind, "too hot", code) and error == code != kind
    assert MPI.COMM_WORLD.Get_attr(MPI.LASTUSEDCODE) >= kind > MPI.ERR_LASTCODE
    MPI.Remove_error_string(code)
    assert MPI.Get_error_string(code) == ""
    MPI.Remove_error_code(code), MPI.Remove_error_class(kind)


def test_a_split_by_type_can_leave_ranks_out_and_be_guided_by_a_hint(comm):
    part = comm.Split_type(MPI.UNDEFINED if comm.rank == 1 else MPI.COMM_TYPE_SHARED, -comm.rank)
    assert not part if comm.rank == 1 else part.allgather(comm.rank) == [2, 0]
    hint = MPI.Info.Create({"mpi_hw_resource_type": "mpi_shared_memory"})
    assert comm.Split_type(MPI.COMM_TYPE_HW_GUIDED, info=hint).size == 3
    assert not comm.Split_type(MPI.COMM_TYPE_HW_GUIDED)
