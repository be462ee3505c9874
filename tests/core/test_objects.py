"""The calls on Python objects."""

import operator
import pickle
import tracemalloc

import numpy as np
import pytest

from collectives import ANY, MismatchError, wait_all
from tests.support.helpers import LARGE, is_large, large, neighbours


def test_a_reduction_is_the_left_fold_and_keeps_pythons_types(group):
    rank = group.rank
    assert group.all_reduce_object(str(rank)) == "012"
    assert repr(group.all_reduce_object(rank > 0)) == "2"
    assert repr(group.all_reduce_object([0, 1.5, 1][rank])) == "2.5"
    assert group.all_reduce_object(([0.5, 0.1, 0.3][rank], rank), min) == (0.1, 1)
    assert group.reduce_object(10**rank, operator.sub, root=1) == (-109 if rank == 1 else None)
    with pytest.raises(TypeError, match="function of two"):
        group.all_reduce_object(1, "sum")


def test_ranks_must_agree_on_the_function(group):
    with pytest.raises(MismatchError, match="function m"), group.subgroup(range(3)) as other:
        other.all_reduce_object(1, max if group.rank else min)


def test_an_int_that_meets_a_float_is_pointed_to_the_object_call(group):
    with pytest.raises(MismatchError, match="all_reduce_object"), group.subgroup(range(3)) as other:
        other.all_reduce(1.5 if group.rank else 0)


def test_all_to_all(group):
    assert group.all_to_all_object([(group.rank, peer) for peer in range(3)]) == [(n, group.rank) for n in range(3)]


def test_requests(group):
    left, right = neighbours(group)
    requests = [group.irecv_object(ANY, 2, status=True), group.irecv_object(left, 1)]
    requests += [group.isend_object({"x": large(group.rank)}, right, 1), group.isend_object("two", right, tag=2)]
    (two, status), one, *_ = wait_all(requests)
    assert (two, status) == ("two", (left, 2, None, None)) and is_large(one["x"], left)


def test_arrays_within_objects_come_back_whole_writable_and_apart(group):
    left, right = neighbours(group)
    arrays = [large(n, nbytes) for n, nbytes in enumerate([0, 8, 16380, 16384, 20004, 300_004, 1_100_000])]
    arrays += [np.asfortranarray(large(1, 80_000).reshape(100, -1)), large(2, 80_000)[::2]]
    for read_only in (False, True):
        for array in arrays:
            array.flags.writeable = not read_only
        group.send_object(arrays, right)
        group.send_object(arrays, group.rank)
        copies = [group.recv_object(left), group.recv_object(group.rank), group.broadcast_object(arrays, 1)]
        for copy in [*copies, *group.all_gather_object(arrays), *group.all_to_all_object([arrays] * 3)]:
            for got, sent in zip(copy, arrays, strict=True):
                assert np.array_equal(got, sent) and got.flags.writeable and got.flags.aligned
                assert not np.may_share_memory(got, sent)


def test_a_large_array_is_not_copied_into_the_pickle(group):
    if group.rank == 0 and group.transport != "zmq":  # which copies whatever it sends
        state = {"weights": large(0)}
        tracemalloc.start()
        group.send_object(state, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < LARGE / 10
    elif group.rank == 1 and group.transport != "zmq":
        assert is_large(group.recv_object(0)["weights"], 0)


def test_what_only_cloudpickle_takes_travels_too(group):
    offset, weights = group.rank, large(0, 80_000)
    function = lambda x: x + offset + weights[1]  # noqa: E731
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps(function)
    assert [each(10) for each in group.all_gather_object(function)] == [11, 12, 13]
