import collections
import functools

import numpy as np
import pytest
from mpi4py import MPI


@pytest.fixture(params=["blocking", "nonblocking", "persistent"])
def call(request, comm):
    def make(name, *args):
        if request.param == "blocking":
            getattr(comm, name)(*args)
        elif request.param == "nonblocking":
            getattr(comm, f"I{name.lower()}")(*args).Wait()
        else:
            persistent = getattr(comm, f"{name}_init")(*args, info=MPI.INFO_NULL)
            persistent.Start(), persistent.Wait(), persistent.Free()

    return make


def test_moves(comm, call, spec):
    table = np.arange(18.0).reshape(3, 3, 2)
    mine, whole, block = table[comm.rank], np.zeros((3, 2)), np.zeros(2)
    call("Alltoall", spec(mine, 3), spec(whole, 3))
    assert (whole == table[:, comm.rank]).all()
    call("Allgather", spec(mine[0]), spec(whole, 3))
    assert (whole == table[:, 0]).all()
    call("Gather", spec(mine[1]), spec(whole, 3) if comm.rank == 1 else None, 1)
    assert (whole == table[:, int(comm.rank == 1)]).all()
    call("Scatter", spec(mine, 3) if comm.rank == 1 else None, spec(block), 1)
    assert (block == table[1, comm.rank]).all()
    call("Bcast", spec(block), 2)
    assert (block == table[1, 2]).all()


def test_moves_in_place(comm, call):
    x = np.full(3, comm.rank)
    call("Alltoall", MPI.IN_PLACE, x)
    assert x.tolist() == [0, 1, 2]
    x[:] = 10 * comm.rank
    call("Allgather", MPI.IN_PLACE, x)
    assert x.tolist() == [0, 10, 20]
    x += comm.rank
    call("Gather", *((MPI.IN_PLACE, x) if comm.rank == 0 else (x[:1], None)))
    call("Scatter", *((x, MPI.IN_PLACE) if comm.rank == 0 else (None, x[2:])))
    assert x.tolist() == [[0, 1, 2], [1, 11, 1], [2, 12, 2]][comm.rank]


def test_blocks_that_are_shorter_than_their_slots_start_at_them(comm):
    into = np.full(6, -1)
    comm.Allgather(np.array([comm.rank]), into)
    assert into.tolist() == [0, -1, 1, -1, 2, -1]


def test_v_calls(comm, call):
    counts, starts, mine = [1, 0, 2], [3, 0, 0], np.full([1, 0, 2][comm.rank], comm.rank + 1.0)
    whole = np.zeros(4)
    call("Allgatherv", mine, [whole, counts, starts, MPI.DOUBLE])
    assert whole.tolist() == [3, 3, 0, 1]
    call("Scatterv", [whole * 2, (counts, starts)], mine, 1)
    call("Gatherv", mine, [whole, np.array(counts)], 2)
    assert whole.tolist() == ([2, 6, 6, 1] if comm.rank == 2 else [3, 3, 0, 1])
    into = np.zeros(3 * len(mine))
    call("Alltoallv", [np.full(3, comm.rank + 0.5), counts], [into, [len(mine)] * 3])
    assert into.tolist() == np.repeat([0.5, 1.5, 2.5], len(mine)).tolist()


def test_displacements_count_in_extents(comm, call):
    """A column of 2 rows has 16 bytes, and is resized to the extent 8 so that columns lie side by side."""
    column = MPI.DOUBLE.Create_vector(2, 1, 4).Create_resized(0, 8).Commit()
    mine, table, back = np.array([1.0, 11.0]) + comm.rank, np.zeros((2, 4)), np.zeros(2)
    call("Allgatherv", mine, [table, [1, 1, 1], [3, 0, 1], column])
    assert table.tolist() == [[2, 3, 0, 1], [12, 13, 0, 11]]
    call("Scatterv", [table, [1, 1, 1], [3, 0, 1], column], back, 1)
    assert back.tolist() == mine.tolist()
    call("Allgather", mine, [table, (1, 1), column])
    assert table.tolist() == [[2, 1, 2, 3], [12, 11, 12, 13]]
    table[:, comm.rank] = -mine
    call("Allgather", MPI.IN_PLACE, [table, 1, column])
    assert table.tolist() == [[-1, -2, -3, 3], [-11, -12, -13, 13]]


def test_alltoallw_transposes(comm, call):
    column = MPI.DOUBLE.Create_vector(2, 1, 3).Commit()
    x, into = np.arange(6.0).reshape(2, 3) + 10 * comm.rank, np.zeros((3, 2))
    call("Alltoallw", [x, [1] * 3, [0, 8, 16], [column] * 3], [into, [2] * 3, [0, 16, 32], [MPI.DOUBLE] * 3])
    assert into.tolist() == [[10 * rank + comm.rank, 10 * rank + comm.rank + 3] for rank in range(3)]


def subtract(earlier, later, datatype):
    later = np.frombuffer(later)
    later[:] = np.frombuffer(earlier) - later


@pytest.mark.parametrize("own", [False, True])
def test_reductions_have_the_bits_of_the_left_fold(comm, call, spec, own):
    op, fold = (MPI.Op.Create(subtract), np.subtract) if own else (MPI.SUM, np.add)
    xs = np.random.default_rng(0).normal(size=(3, 60)) * [[1], [1e8], [1e-3]]
    mine, into, total = xs[comm.rank], np.zeros(60), functools.reduce(fold, xs)
    call("Reduce", spec(mine), spec(into), op, 1)
    assert (into == (total if comm.rank == 1 else 0)).all()
    call("Allreduce", spec(mine), spec(into), op)
    assert (into == total).all()
    call("Exscan", spec(mine), spec(into), op)
    assert comm.rank == 0 or (into == functools.reduce(fold, xs[: comm.rank])).all()
    call("Scan", spec(mine), spec(into), op)
    assert (into == functools.reduce(fold, xs[: comm.rank + 1])).all()
    call("Reduce_scatter_block", spec(mine, 3), spec(into[:20]), op)
    assert (into[:20] == np.split(total, 3)[comm.rank]).all()
    part, into[:] = np.split(total, [10, 10])[comm.rank], mine
    call("Reduce_scatter", MPI.IN_PLACE, into, [10, 0, 50], op)
    assert (into[: len(part)] == part).all()
    op.free()


def test_reduce_local_takes_its_input_as_the_left_operand():
    op, x = MPI.Op.Create(subtract), np.array([1.0, 2.0])
    op.Reduce_local(np.array([10.0, 20.0]), x)
    assert x.tolist() == [9, 18]
    op.Free()


def test_scans_in_place(comm, call):
    x = np.array([comm.rank + 2])
    call("Scan", MPI.IN_PLACE, x, MPI.PROD)
    assert x[0] == [2, 6, 24][comm.rank]
    call("Exscan", MPI.IN_PLACE, x)
    assert x[0] == [2, 2, 8][comm.rank]


def test_ranks_may_start_persistent_collectives_in_any_order(comm):
    cycle, xs, intos = comm.Create_cart([3], [True]), np.array([[1.0], [100.0]]), np.zeros((2, 2))
    requests = [cycle.Neighbor_allgather_init(x.copy(), into) for x, into in zip(xs, intos, strict=True)]
    requests += [cycle.Allreduce_init(MPI.IN_PLACE, x) for x in xs]
    if comm.rank == 1:
        MPI.Prequest.Startall(requests[::-1])
    assert cycle.allreduce(1) == 3
    if comm.rank != 1:
        MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    assert xs.tolist() == [[3], [300]] and intos.tolist() == [[1, 1], [100, 100]]
    cycle.Free()


def test_a_neighbour_collective_leaves_the_blocks_past_an_edge_alone(comm):
    line, halo = comm.Create_cart([3]), np.zeros((2, 2))
    column = MPI.DOUBLE.Create_vector(2, 1, 2).Create_resized(0, 8).Commit()
    request = line.Ineighbor_allgather(np.ones(2), [halo, 1, column])
    if comm.rank != 1:
        halo[:, comm.rank // 2] = 7
    request.Wait()
    assert halo.tolist() == [[[7, 1], [1, 1], [1, 7]][comm.rank]] * 2
    line.Free()


def test_ops_that_the_engine_lacks(comm):
    pairs = np.array([(comm.rank % 2, comm.rank)] * 2, np.dtype([("value", "f8"), ("index", "i4")], align=True))
    best = np.zeros_like(pairs)
    for op, expected in (MPI.MINLOC, (0, 0)), (MPI.MAXLOC, (1, 1)):
        comm.Allreduce([pairs, MPI.DOUBLE_INT], [best, MPI.DOUBLE_INT], op)
        assert best.tolist() == [expected] * 2
    flags = np.array([comm.rank, 5], "i")
    comm.Allreduce(MPI.IN_PLACE, flags, MPI.LXOR)
    assert flags.tolist() == [0, 1]


def test_objects(comm):
    rank, settings = comm.rank, [1]
    assert comm.bcast(settings) == settings and comm.bcast(settings) is not settings
    assert comm.gather(rank, 1) == ([0, 1, 2] if rank == 1 else None) and comm.allgather(rank) == [0, 1, 2]
    assert comm.scatter("abc" if rank == 2 else None, 2) == "abc"[rank]
    assert comm.alltoall((rank, dest) for dest in range(3)) == [(source, rank) for source in range(3)]
    assert comm.allreduce(True) == 3 and comm.allreduce(collections.Counter(a=1)) == {"a": 3}
    assert comm.allreduce((5 - rank, rank), MPI.MINLOC) == (3, 2) and comm.allreduce({rank}, set.union) == {0, 1, 2}
    assert comm.reduce([rank], root=2) == ([0, 1, 2] if rank == 2 else None)
    assert comm.scan(str(rank)) == "012"[: rank + 1] and comm.exscan(1) == (rank or None)


def test_large_arrays_within_objects_arrive_as_copies(comm):
    def state(rank):
        frozen = np.arange(5000.0) + rank
        frozen.flags.writeable = False
        return [np.full((300, 70), rank, order="F"), np.full(3, rank), frozen, bytearray([rank]) * 50_000]

    mine = state(comm.rank)
    arrived = [(1, comm.bcast(mine, 1)), (2, comm.scatter([mine] * 3, 2))]
    for listed in comm.allgather(mine), comm.alltoall([mine] * 3), comm.gather(mine) or []:
        arrived += enumerate(listed)
    for sender, parts in arrived:
        np.testing.assert_equal(parts, state(sender))
        assert [part.flags.writeable for part in parts[:3]] == [True, True, False]
        assert parts[0].flags.f_contiguous and parts[0].flags.aligned and not np.shares_memory(parts[0], mine[0])


def test_allreduce_of_objects_of_which_only_one_is_large(comm):
    texts = ["a", "b" * 100_000, "c"]
    assert comm.allreduce(texts[comm.rank]) == "".join(texts)


def test_v_calls_in_place(comm, call):
    counts, starts = [2, 1, 1], [2, 1, 0]
    mine, x = slice(starts[comm.rank], starts[comm.rank] + counts[comm.rank]), np.zeros(4, int)
    x[mine] = comm.rank + 1
    call("Allgatherv", MPI.IN_PLACE, [x, (counts, starts)])
    assert x.tolist() == [3, 2, 1, 1]
    x[mine] *= 10
    call("Gatherv", *((MPI.IN_PLACE, [x, (counts, starts)]) if comm.rank == 1 else (x[mine], None)), 1)
    assert comm.rank != 1 or x.tolist() == [30, 20, 10, 10]
    x += comm.rank
    call("Scatterv", *(([x, (counts, starts)], MPI.IN_PLACE) if comm.rank == 1 else (None, x[mine])), 1)
    assert x.tolist() == [[3, 2, 11, 11], [31, 21, 11, 11], [31, 4, 3, 3]][comm.rank]
    x = np.arange(3) + 10 * comm.rank
    call("Alltoallv", MPI.IN_PLACE, [x, ([1, 1, 1], starts)])
    assert x.tolist() == [22 - comm.rank, 12 - comm.rank, 2 - comm.rank]


def test_counts_and_displacements_that_are_one_number_or_left_out(comm):
    mine, x = np.array([comm.rank + 1.0]), np.zeros(5)
    comm.Allgatherv(mine, [x, 1, 2, MPI.DOUBLE])
    assert x.tolist() == [1, 0, 2, 0, 3]
    comm.Allgatherv(mine.repeat([2, 2, 1][comm.rank]), x)
    assert x.tolist() == [1, 1, 2, 2, 3]


def test_datatypes_alone_place_the_blocks_of_a_w_call(comm, call):
    """Each block starts at byte 0, even if the buffer has room for the datatypes one after another."""
    items = [MPI.DOUBLE.Create_subarray([3], [1], [index]).Commit() for index in range(3)]
    x, into = np.arange(9.0) + 10 * comm.rank, np.zeros(9)
    call("Alltoallw", [x, items], [into, items[::-1]])
    assert into.tolist() == [20 + comm.rank, 10 + comm.rank, comm.rank] + [0] * 6
    with pytest.raises(TypeError):
        call("Alltoallw", [x, [1] * 3, None, items], [into, items])


def test_every_predefined_op_on_buffers_and_on_objects(comm):
    columns = [[6, 0, 0, 1], [3, 5, 0, 0], [10, 7, 0, 0]]
    results = [
        (MPI.SUM, [19, 12, 0, 1]),
        (MPI.PROD, [180, 0, 0, 0]),
        (MPI.MAX, [10, 7, 0, 1]),
        (MPI.MIN, [3, 0, 0, 0]),
        (MPI.LAND, [1, 0, 0, 0]),
        (MPI.LOR, [1, 1, 0, 1]),
        (MPI.LXOR, [1, 0, 0, 1]),
        (MPI.BAND, [2, 0, 0, 0]),
        (MPI.BOR, [15, 7, 0, 1]),
        (MPI.BXOR, [15, 2, 0, 1]),
    ]
    for op, expected in results:
        together, alone = np.array(columns[comm.rank], "i"), np.array(columns[0], "i")
        comm.Allreduce(MPI.IN_PLACE, together, op)
        for column in columns[1:]:
            op.Reduce_local(np.array(column, "i"), alone)
        objects = [functools.reduce(op, values) for values in zip(*columns, strict=True)]
        assert together.tolist() == alone.tolist() == objects == expected
    for op in MPI.MINLOC, MPI.MAXLOC:
        assert op((1, 5), (1, 4)) == op((1, 4), (1, 5)) == (1, 4)
    assert (MPI.MAXLOC((1, 0), (2, 1)), MPI.REPLACE(1, 2), MPI.NO_OP(1, 2)) == ((2, 1), 2, 1)


def test_reductions_in_place_at_a_root_and_into_blocks(comm, call):
    x = np.arange(3) + comm.rank
    call("Reduce", *((MPI.IN_PLACE, x) if comm.rank == 2 else (x, None)), MPI.SUM, 2)
    assert x.tolist() == [[0, 1, 2], [1, 2, 3], [3, 6, 9]][comm.rank]
    call("Reduce_scatter_block", MPI.IN_PLACE, x)
    assert x[0] == [4, 9, 14][comm.rank]
    for lengths in [2, 2, 2], [3, 1, 2]:
        part = np.zeros(lengths[comm.rank], int)
        call("Reduce_scatter", np.arange(6), part)
        assert part.tolist() == np.split(3 * np.arange(6), np.cumsum(lengths))[comm.rank].tolist()


def test_an_op_of_the_programs_sees_a_datatype_with_its_gaps(comm, call):
    def add_second_items(earlier, later, datatype):
        earlier, later = (np.frombuffer(each, int).reshape(-1, datatype.extent // 8) for each in (earlier, later))
        later[:, 1] += earlier[:, 1]

    second = MPI.INT64_T.Create_indexed([1], [1]).Create_resized(0, 16).Commit()
    op, into = MPI.Op.Create(add_second_items), np.full(4, -1)
    call("Reduce", [np.array([9, comm.rank + 1, 9, 5]), second], [into, second], op, 1)
    assert into.tolist() == ([-1, 6, -1, 15] if comm.rank == 1 else [-1] * 4)
    op.Free()


def test_neighbour_collectives_on_a_graph_with_uneven_degrees(comm):
    sources, destinations = [[2], [0], [1, 0]][comm.rank], [[2, 1], [2], [0]][comm.rank]
    graph = comm.Create_dist_graph_adjacent(sources, destinations)
    x, into = np.array([10 * comm.rank + dest for dest in destinations]), np.zeros(len(sources), int)
    expected, backwards = [10 * source + comm.rank for source in sources], list(range(len(sources)))[::-1]
    graph.Neighbor_alltoall(x, into)
    assert into.tolist() == expected == graph.neighbor_alltoall(x.tolist())
    graph.Neighbor_alltoallv([x, 1], [into, (1, backwards)])
    assert into.tolist() == expected[::-1]
    items = [MPI.INT64_T.Create_indexed([1], [index]).Commit() for index in range(2)]
    graph.Neighbor_alltoallw([x, items[: len(x)]], [into, items[: len(into)]])
    assert into.tolist() == expected
    graph.Neighbor_allgatherv(np.array([comm.rank]), [into, (1, backwards)])
    assert into.tolist() == sources[::-1]
    graph.Free()
