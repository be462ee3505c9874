"""Making and closing groups, and the calls on objects."""

import pickle
import time

import numpy as np
import pytest

import collectives
from tests.jobs import launch
from tests.support.helpers import is_large, large, neighbours

UNPICKLED = []


class Witness:
    def __reduce__(self):
        return note_unpickling, ()


def note_unpickling():
    UNPICKLED.append(True)


def test_the_world(group, transport):
    world = collectives.init()
    assert world is collectives.init()
    assert isinstance(world, collectives.Group)
    assert (world.size, world.local_size, world.local_rank) == (3, 3, world.rank)
    assert world.ranks == tuple(world.all_gather(world.rank)) == (0, 1, 2)
    assert world.transport == group.transport == transport, "the C extension must be built and used"


def test_split_orders_by_key_then_rank(group):
    for keys, ranks in [((0, 0, 0), (0, 1, 2)), ((5, -1, 5), (1, 0, 2)), ((10, 9, 2), (2, 1, 0))]:
        with group.split(7, keys[group.rank]) as new:
            assert new.ranks == tuple(new.all_gather(group.rank)) == ranks
            assert new.rank == ranks.index(group.rank)


def test_split_gives_a_group_for_each_colour(group):
    with group.split(np.int64(group.rank % 2)) as half:
        assert half.ranks == ((1,) if group.rank == 1 else (0, 2))
        assert half.all_reduce(group.rank) == sum(half.ranks)
    assert group.split(None) is None
    if group.rank == 0:
        assert group.split(None) is None
    else:
        with group.split(0) as rest:
            assert rest.ranks == tuple(rest.all_gather(group.rank)) == (1, 2)


def test_ranks_in_arguments_count_within_the_group(group):
    with group.subgroup([2, 0, 1]) as turned:
        assert (turned.ranks, turned.rank) == ((2, 0, 1), (group.rank + 1) % 3)
        left, right = neighbours(turned)
        for _ in range(2):
            assert turned.broadcast(np.array(group.rank), root=0) == 2
            assert turned.all_reduce(np.float32([1e8, -1e8, 1][group.rank])) == 0  # (1 + 1e8) - 1e8
            turned.send(np.array(group.rank), right)
            assert turned.probe().source == left
            assert turned.recv(left) == turned.sendrecv(np.array(group.rank), right, left) == turned.ranks[left]
        if turned.rank != 1:
            with turned.subgroup([2, 0]) as inner:
                assert inner.ranks == tuple(inner.all_gather(group.rank)) == (1, 2)


def test_only_members_call_subgroup(group):
    pairs = [group.subgroup(pair) for pair in ([0, 1], [1, 2], [2, 0], [1, 0]) if group.rank in pair]
    for pair in pairs:
        with pair:
            assert tuple(pair.all_gather(group.rank)) == pair.ranks


def test_groups_of_the_same_ranks_keep_their_messages_apart(group):
    _, right = neighbours(group)
    time.sleep(0.05 * (group.rank == 1))  # messages reach this rank before it has made their groups
    with group.subgroup(range(3)) as first, group.subgroup(range(3)) as second:
        for number, each in enumerate((group, first, second)):
            each.send(number, right)
        assert [each.recv() for each in (second, group, first)] == [2, 0, 1]


def test_close_leaves_other_groups_usable(group):
    parent, x = group.subgroup(range(3)), np.ones(2)
    with parent.subgroup(range(3)) as child:
        parent.all_reduce(x)
        parent.close()
        parent.close()
        for call in (parent.barrier, parent.recv, lambda: parent.all_reduce(x), lambda: parent.send(x, 0)):
            with pytest.raises(ValueError, match="closed"):
                call()
        assert child.all_reduce(1) == 3
    with pytest.raises(ValueError, match="closed"):
        child.barrier()


def test_what_was_sent_before_close_arrives(group):
    for step in range(200):
        with group.subgroup(range(3)) as brief:
            if step % 2:
                brief.barrier()
            elif group.rank == 0:
                brief.send(step, 1)
            elif group.rank == 1:
                time.sleep(0.05 * (step == 0))
                assert brief.recv(0) == step


def test_close_finishes_sends_and_collectives(group):
    with group.subgroup(range(3)) as brief:
        unmatched, total = brief.irecv(tag=9), brief.all_reduce(1, async_op=True)
        if group.rank == 0:
            brief.isend(large(0), 1)
        if group.rank == 1:
            time.sleep(0.05)
            assert is_large(brief.recv(0, 0), 0)
    assert unmatched.done() and total.wait() == 3


def test_objects(group):
    rank, things = group.rank, [None, {"a": [1, 2.5]}, "x" * 300_000]
    assert group.all_gather_object(things[rank]) == things
    for root in range(3):
        assert group.broadcast_object(things[rank], root) == things[root]
        assert group.gather_object(things[rank], root=root) == (things if rank == root else None)
        assert group.scatter_object(things if rank == root else None, root) == things[rank]
    left, right = neighbours(group)
    group.send_object(things[rank], right, tag=3)
    thing, status = group.recv_object(left, 3, status=True)
    assert (thing, status.source, status.tag, status.shape, status.dtype) == (things[left], left, 3, None, None)


def test_objects_use_protocol_5_and_their_arrays_are_writable(group):
    got = group.broadcast_object([pickle.PickleBuffer(b"bytes"), np.ma.array([1, 2], mask=[0, 1]), np.arange(3)])
    assert (bytes(got[0]), got[1].tolist(), got[2].flags.writeable) == (b"bytes", [1, None], True)


def test_only_the_object_calls_unpickle(group):
    left, right = neighbours(group)
    group.send_object(Witness(), right)
    group.probe(left)
    with pytest.raises(ValueError):
        group.recv(left)
    with group.subgroup(range(3)) as doomed, pytest.raises(collectives.MismatchError):
        doomed.broadcast(None) if group.rank else doomed.broadcast_object(Witness())
        doomed.barrier()
    assert len(UNPICKLED) <= (group.rank == 0)  # the root's own copy
    UNPICKLED.clear()
    group.recv_object(left)
    assert UNPICKLED.pop()


def test_a_receive_that_close_withdrew_does_not_pass_for_a_success(group):
    with group.split(0) as twin:
        request = twin.irecv(group.rank)
    with pytest.raises(ValueError, match="closed before"):
        request.wait()


def test_close_raises_the_error_of_a_collective_that_nobody_waited_for(program, transport):
    source = """
        import numpy as np, collectives
        world = collectives.init()
        x = np.ones(4)
        if world.rank == 0:
            with world.subgroup([0, 1]) as pair:
                pair.all_reduce(x, out=x, async_op=True)
            print("unreduced:", x)
    """
    job = launch("-n", 2, "--transport", transport, program(source))
    assert (job.returncode, job.stdout) == (1, "")
    assert "PeerLostError: rank 1 exited" in job.stderr
