"""C stands in for the methods, and reads their arguments itself. The methods must still act as Python's do."""

import _thread
import gc
import inspect
import pickle
import queue
import sys
import weakref
from collections import deque
from functools import partial
from itertools import combinations
from operator import call
from unittest import mock

import numpy as np
import pytest

from collectives import Group


def python_functions_entered_by(function):
    entered = []
    gc.disable()  # a collection would run the finalizers of other tests' garbage
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return entered


def test_a_repeated_call_enters_no_python(group):
    x = np.ones(3)
    with group.subgroup([group.rank]) as alone:  # with no peer to wait for, it never has to come back
        for each in (
            partial(alone.all_reduce, x, op="max", out=x, async_op=False),
            partial(alone.gather, x, axis=0),
            partial(alone.sendrecv, x, 0, 0, out=np.empty(3)),
            alone.barrier,
            partial(alone.all_reduce, 1.5),
            partial(alone.all_gather, np.ones((4, 4))[:, 1], out=np.ones((4, 4))[:, 2]),
            partial(alone.all_to_all_v, [np.zeros(2, "i4,f8")]),
            partial(alone.scan, x, async_op=True),
        ):
            for _ in range(2):  # one of its answers may push out another that was the oldest in a full cache
                python_functions_entered_by(each)
            entered = python_functions_entered_by(each)
            assert bool(entered) == (group.transport == "zmq"), (each, entered)


def test_two_kinds_of_call_never_push_each_other_out_of_the_caches(group):
    """The caches are keyed by addresses, so only many different dtype objects are sure to collide somewhere."""
    arrays = [np.ones(1, np.dtype(float, metadata={"number": number})) for number in range(60)]
    with group.subgroup([group.rank]) as alone:
        for pair in combinations(arrays, 2):
            in_turn = partial(alone.all_to_all_v, pair[:1], out=pair[1:])
            in_turn(), in_turn()
            assert bool(python_functions_entered_by(in_turn)) == (group.transport == "zmq")


def test_a_new_shape_enters_no_more_python_than_an_old_one(group):
    with group.subgroup([group.rank]) as alone:
        entered = [python_functions_entered_by(partial(alone.all_reduce, np.ones((n, 2)))) for n in range(1, 6)]
    assert group.transport == "zmq" or not any(entered[1:])


def test_every_argument_may_be_a_keyword(group):
    x, made_at_run_time = np.array([group.rank]), "".join(["ro", "ot"])
    for _ in range(2):
        assert group.reduce(root=2, op="max", x=x) == (2 if group.rank == 2 else None)
        assert group.broadcast(x, **{made_at_run_time: 1}) == 1
        assert group.scan(x + 1, exclusive=True) == [None, 1, 3][group.rank]
        group.send(tag=5, dest=group.rank, x=x)
        group.send(x + 1, group.rank, 6)
        assert group.recv(tag=6, source=group.rank) == x + 1
        assert group.recv(status=True)[1].tag == 5


def test_a_call_that_fits_no_signature_is_a_type_error(group):
    x = np.ones(3)
    group.all_reduce(x)
    for wrong, complaint in [
        (lambda: group.all_reduce(), "missing 1 required"),
        (lambda: group.all_reduce(x, "sum", x), "positional arguments"),
        (lambda: group.all_reduce(x, x=x), "multiple values"),
        (lambda: group.all_reduce(x, root=0), "unexpected keyword argument 'root'"),
        (lambda: group.sendrecv(x, 0), "missing 1 required"),
        (lambda: group.send(x, 0, out=x), "unexpected keyword argument 'out'"),
        (lambda: Group.barrier(), "missing 1 required"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            wrong()


def test_a_call_needs_no_python_caller(group):
    """As when it is given to `atexit`."""
    results = queue.SimpleQueue()
    _thread.start_new_thread(deque, (map(results.put, map(call, [partial(group.all_reduce, np.ones(1))] * 2)),))
    assert [results.get(timeout=20) for _ in range(2)] == [3, 3]


def test_a_method_can_be_inspected_pickled_and_mocked(group):
    assert list(inspect.signature(group.all_reduce).parameters) == ["x", "op", "out", "async_op"]
    assert "left fold" in inspect.getdoc(Group.all_reduce) and inspect.isfunction(Group.all_reduce)
    assert pickle.loads(pickle.dumps(Group.all_reduce)) is Group.all_reduce
    assert weakref.WeakMethod(group.all_reduce)()(1) == 3
    double = mock.create_autospec(Group, instance=True)
    double.all_reduce(1)
    double.all_reduce.assert_called_once_with(1)
