"""Named groups and the pass that looks them up, on 4 ranks."""

import numpy as np
import pytest

import collectives
from collectives import communication as comm
from collectives import jit, ops
from collectives.graph import Graph, attach_group_ranks
from tests.operators.cells import assert_same, refused

world = collectives.init()  # enough for the operators too
rank = world.rank


def test_the_world_has_many_names():
    for name in [comm.GlobalComm.WORLD_COMM_GROUP, "hccl_world_group", "nccl_world_group", "mccl_world_group", ""]:
        assert (comm.get_rank(name), comm.get_group_size(name)) == (rank, 4)
        assert (comm.get_local_rank(name), comm.get_local_rank_size(name)) == (rank, 4)
        assert comm.get_process_group_ranks(name) == [0, 1, 2, 3]


def test_group_ranks_follow_the_list():
    members = [2, 0] if rank % 2 == 0 else [3, 1]
    comm.create_group("pair", members)
    comm.create_group("pair", members)
    assert comm.get_rank("pair") == comm.get_local_rank("pair") == members.index(rank)
    assert comm.get_world_rank_from_group_rank("pair", 0) == members[0]
    assert comm.get_group_rank_from_world_rank(members[1], "pair") == 1
    x = np.arange(4).reshape(2, 2) + 4 * comm.get_rank("pair")
    assert_same(ops.AlltoAll(2, 0, 1, "pair")(x), [[[0, 1, 4, 5]], [[2, 3, 6, 7]]][comm.get_rank("pair")])


def test_a_compiled_graph_follows_a_name_to_its_new_group():
    total = jit(lambda x: ops.AllReduce(group="changing")(x))
    for members in ([0, 1, 2, 3], [rank], [3, 2, 1, 0]):
        comm.create_group("changing", members)
        assert_same(total(np.array(rank)), sum(members))
        comm.destroy_group("changing")
        with refused(RuntimeError, "changing"):
            total(np.array(rank))


def test_a_name_can_be_made_again_although_only_some_members_used_it():
    comm.create_group("again", [0, 1, 2, 3])
    if rank == 0:
        comm.get_local_rank("again")
    comm.destroy_group("again")
    comm.create_group("again", [0, 1, 2, 3])
    assert_same(ops.AllReduce(group="again")(np.array(1)), 4)


def test_names_with_equal_lists_may_be_made_in_any_order():
    for name in ["a", "b"][:: 1 if rank else -1]:
        comm.create_group(name, [0, 1, 2, 3])
        comm.get_local_rank(name)
    assert_same(ops.AllReduce(group="a")(np.array(1)), 4)


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        (TypeError, lambda: comm.create_group(1, [rank])),
        (TypeError, lambda: comm.create_group("x", (rank,))),
        (TypeError, lambda: comm.create_group("x", [rank, 1.5])),
        (TypeError, lambda: comm.get_rank(0)),
        (ValueError, lambda: comm.create_group("x", [])),
        (ValueError, lambda: comm.create_group("x", [rank, rank])),
        (ValueError, lambda: comm.create_group("hccl_world_group", [rank])),
        (ValueError, lambda: (comm.create_group("y", [rank]), comm.create_group("y", [0, 1, 2, 3]))),
        (ValueError, lambda: comm.destroy_group("nccl_world_group")),
        (ValueError, lambda: comm.init("gloo")),
        (RuntimeError, lambda: comm.get_group_size("x")),
        (RuntimeError, lambda: comm.destroy_group("x")),
        (RuntimeError, lambda: comm.create_group("x", [(rank + 1) % 4])),
        (RuntimeError, lambda: comm.create_group("x", [rank, 4])),
        (RuntimeError, lambda: comm.get_world_rank_from_group_rank("", 4)),
        (RuntimeError, lambda: comm.get_group_rank_from_world_rank(-1, "")),
        (RuntimeError, lambda: ops.Barrier(comm.group_name([(rank + 1) % 4]))()),
    ],
)
def test_mistakes(kind, mistake):
    with refused(kind, __file__):
        mistake()


def test_a_made_name_is_the_same_everywhere():
    name = comm.group_name([3, 1])
    assert name.startswith("2-") and name != comm.group_name([1, 2])
    assert world.all_gather_object(name) == [comm.group_name([1, 3])] * 4
    assert comm.get_process_group_ranks(name) == [1, 3]
    if rank % 2:
        assert_same(ops.AllGather(name)(np.array([rank])), [1, 3])


def test_group_ranks_are_attached_to_communication():
    comm.create_group("reversed", [3, 2, 1, 0])
    graph, spec = Graph(), {"shape": (2,), "dtype": np.float32}
    node = graph.add("Add", **spec)
    for op, attrs in [
        ("AllReduce", None),
        ("Send", {"group": comm.group_name([2, 0])}),
        ("AllGather", {"group": "reversed"}),
    ]:
        node = graph.add(op, node, **spec, attrs=attrs)
    attached = [node.attrs.get("group_rank_ids") for node in attach_group_ranks(graph).nodes]
    assert attached == [None, [0, 1, 2, 3], [0, 2], [3, 2, 1, 0]]
    assert not any("group_rank_ids" in node.attrs for node in graph.nodes)

    graph.add("Barrier", **spec, attrs={"group": "unheard of"})
    with refused(RuntimeError, "Barrier", "unheard of"):
        attach_group_ranks(graph)


def test_release_forgets_the_names():
    comm.create_group("mine", [rank])
    comm.release()
    with refused(RuntimeError, "mine"):
        comm.get_rank("mine")
