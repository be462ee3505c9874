"""What those who port an MPI program look for in their first hour."""

import copy
import gc
import os
import pickle
import sys

import numpy as np
import pytest

from collectives import MismatchError, wait_all
from tests.jobs import launch
from tests.support import data
from tests.support.helpers import neighbours


def test_with_none_as_the_peer_nothing_moves(group):
    out = np.ones(2)
    assert group.send(out, None) is group.recv(None, out=out) is group.recv(None, status=True) is None
    assert group.send_object({}, None) is group.recv_object(None) is None
    requests = [group.isend(out, None), group.irecv(None, out=out), group.irecv_object(None)]
    assert all(request.done() and not request.cancel() for request in requests)
    assert wait_all(requests) == [None] * 3 and out.all()
    group.barrier()
    assert group.probe(block=False) is None


def test_v_calls_receive_in_place(group):
    rank = group.rank

    def block(source, dest=0):
        return np.full((source + 1, dest + 2), 10.0 * source + dest)

    for layout in data.WRITABLE_LAYOUTS.values():
        for call, root in (group.all_gather_v, rank), (lambda x, out: group.gather_v(x, 1, out=out), 1):
            outs = [layout(np.zeros_like(block(source))) for source in range(3)]
            assert call(block(rank), out=outs) is (outs if rank == root else None)
            assert rank != root or all(np.array_equal(outs[source], block(source)) for source in range(3))
        outs = [layout(np.zeros_like(block(source, rank))) for source in range(3)]
        assert group.all_to_all_v([block(rank, dest) for dest in range(3)], out=outs, async_op=True).wait() is outs
        assert all(np.array_equal(outs[source], block(source, rank)) for source in range(3))
        out = layout(np.zeros_like(block(2, rank)))
        assert group.scatter_v([block(2, dest) for dest in range(3)], 2, out=out) is out
        assert np.array_equal(out, block(2, rank))


def test_a_v_call_may_overwrite_its_own_inputs(group):
    table = np.arange(300_000).reshape(3, -1) + 10**6 * group.rank
    group.all_to_all_v(list(table), out=list(table[::-1]))
    assert np.array_equal(table[::-1], np.arange(100_000) + 100_000 * group.rank + 10**6 * np.arange(3)[:, None])


@pytest.mark.parametrize("wrong", [np.zeros(3), np.zeros(2, int)], ids=["shape", "dtype"])
def test_a_block_that_does_not_fit_is_a_mismatch(group, wrong):
    if group.rank:
        with group.subgroup(range(3)) as other:
            other.gather_v(np.ones(2))
        return
    with pytest.raises(ValueError, match="out has 2 items"):
        group.gather_v(np.ones(2), out=[wrong] * 2)
    with pytest.raises(MismatchError, match=r"rank 2 sent float64\[2\]"), group.subgroup(range(3)) as other:
        other.gather_v(np.ones(2), out=[np.zeros(2), np.zeros(2), wrong])


def test_split_by_host_keeps_the_order(group):
    with group.subgroup([2, 0, 1]) as shuffled, shuffled.split_by_host() as host:
        assert host.ranks == (2, 0, 1) and host.all_gather(group.rank).tolist() == [2, 0, 1]


def test_keys_of_any_size_order_a_split(group):
    with group.split(2**70, [2**80, 2**63 - 1, -(2**90)][group.rank]) as ordered:
        assert ordered.ranks == (2, 1, 0)


def test_a_shared_array_is_one_memory_that_outlives_its_group(group):
    gc.collect()  # the shared arrays of earlier tests must not go while we count
    descriptors = len(os.listdir("/proc/self/fd"))
    with group.subgroup([1, 2, 0]) as other:
        table = other.shared_array((3, 1000), "i2")
        assert other.shared_array(0).shape == (0,) and other.shared_array(()).dtype == float
    assert (table.shape, table.dtype, table[group.rank].any()) == ((3, 1000), np.int16, False)
    table[group.rank] = group.rank + 1
    group.barrier()
    assert table.sum(axis=1).tolist() == [1000, 2000, 3000]
    del table
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_shared_array_that_cannot_be_made_leaves_the_group_usable(group):
    with pytest.raises(MemoryError, match="MiB of shared memory"):
        group.shared_array(2**50)
    with pytest.raises(TypeError, match="Python objects"):
        group.shared_array(2, object)
    with pytest.raises(ValueError, match="negative"):
        group.shared_array(-1)
    assert group.all_reduce(1) == 3
    with pytest.raises(MismatchError, match="shape"), group.subgroup(range(3)) as other:
        other.shared_array(group.rank)


@pytest.mark.parametrize(
    ("size", "shape", "chosen"),
    [(12, (-1, -1), (4, 3)), (72, (-1, -1), (9, 8)), (16, (-1, -1, -1), (4, 2, 2)), (12, (-1, 2, -1), (3, 2, 2))],
)
def test_free_lengths_of_a_grid_are_as_equal_as_can_be(size, shape, chosen):
    from collectives._core.conveniences.grid import _check_shape

    assert _check_shape(shape, size) == chosen


def test_rank_at(group):
    grid = group.grid((-1, -1), periodic=(True, False))
    assert grid.shape == (3, 1) and grid.rank_at(grid.coords) == group.rank
    assert [grid.rank_at(coords) for coords in [(-1, 0), (4, 0), (0, 1), (0, -1)]] == [2, 1, None, None]
    with pytest.raises(ValueError, match="2 axes"):
        grid.rank_at([0])
    with pytest.raises(ValueError, match="multiply to 3"):
        group.grid((-1, 2))


def test_a_copy_is_the_same_group(group):
    assert copy.copy(group) is copy.deepcopy({"held": group})["held"] is group
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(group)


def test_another_librarys_name_is_answered_with_ours(group):
    for theirs, ours in [("bcast", "broadcast_object"), ("Get_rank", "rank"), ("all_to_all_single", "all_to_all")]:
        with pytest.raises(AttributeError, match=f"{theirs}.* is {ours}$"):
            getattr(group, theirs)
        assert theirs not in dir(group) and hasattr(group, ours)


def test_equal_records_meet_however_they_were_made(group):
    """Rank 1 has asked numpy to align its record, and the others have given the same offsets."""
    left, right = neighbours(group)
    fields = {"names": ["kind", "mass"], "formats": ["u1", "f8"]}
    dtype = np.dtype(fields, align=True) if group.rank == 1 else np.dtype(fields | {"offsets": [0, 8], "itemsize": 16})
    x = np.full(2, group.rank, dtype)
    assert group.all_gather(x)["mass"].tolist() == [0, 0, 1, 1, 2, 2]
    assert group.sendrecv(x, right, left, out=np.empty_like(x))["mass"][0] == left


def test_a_result_has_the_metadata_of_its_own_input(group):
    assert group.all_reduce(np.ones(3, np.dtype("f8", metadata={"unit": "m"}))).dtype.metadata == {"unit": "m"}
    assert group.all_reduce(np.ones(3)).dtype.metadata is None


def test_a_dtype_whose_fields_were_renamed_is_another(group):
    left, right = neighbours(group)
    x = np.zeros(1, [("outer", [("a", "i4")])])
    assert group.sendrecv(x, right, left).dtype["outer"].names == ("a",)
    x.dtype["outer"].names = ("b",)
    assert group.sendrecv(x, right, left).dtype["outer"].names == ("b",)


@pytest.mark.parametrize(("transport", "status"), [("auto", 7), ("zmq", 0)])
def test_abort_ends_the_job_with_its_status_and_says_who_asked(program, transport, status):
    source = f"""
        import time, collectives
        world = collectives.init()
        print("before")
        world.barrier()
        if world.rank == 1:
            world.abort({status})
        world.recv(1) if world.rank else time.sleep(600)
    """
    path = program(source)
    job = launch("-n", 3, "--transport", transport, "--max-restarts", 1, "--min-ranks", 1, sys.executable, path)
    assert (job.returncode, job.stdout) == (status, "before\n" * 3)
    assert job.stderr.count("\n") == 1 and f"rank 1 called abort({status}) at " in job.stderr
    assert f"{os.path.basename(path)}:7" in job.stderr
