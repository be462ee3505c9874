"""A bad argument is a TypeError or ValueError that names it. Nothing is sent, so the group stays usable."""

import enum
import threading

import numpy as np
import pytest

from collectives import ANY, init, wait_all, wait_any

X = np.ones(6)
OBJECTS = np.array([{}, {}, {}])
READ_ONLY = np.frombuffer(bytes(48))

# The error, a pattern for its text, and the call.
MISTAKES = [
    (ValueError, "root", lambda g: g.broadcast(X, 3)),
    (ValueError, "root", lambda g: g.broadcast(X, 2**64)),
    (ValueError, "root", lambda g: g.gather(X, -1)),
    (ValueError, "root", lambda g: g.gather_v(X, -1)),
    (ValueError, "root", lambda g: g.broadcast_object(X, 3)),
    (TypeError, "root", lambda g: g.broadcast(X, 0.0)),
    (TypeError, "root", lambda g: g.reduce(X, root=None)),
    (TypeError, "root", lambda g: g.reduce(X, root=ANY)),
    (TypeError, "root", lambda g: g.reduce(X, root=[0])),
    (ValueError, "dest", lambda g: g.send(X, -1)),
    (ValueError, "dest", lambda g: g.isend(X, 3)),
    (ValueError, "dest", lambda g: g.sendrecv(X, 3, 1)),
    (TypeError, "dest", lambda g: g.send(X, ANY)),
    (TypeError, "dest", lambda g: g.send_object(X, "1")),
    (ValueError, "source", lambda g: g.recv(-1)),
    (ValueError, "source", lambda g: g.probe(3)),
    (ValueError, "source", lambda g: g.sendrecv(X, 1, 3)),
    (TypeError, "source", lambda g: g.irecv("1")),
    (ValueError, "tag", lambda g: g.send(X, 1, -1)),
    (ValueError, "tag", lambda g: g.send(X, 1, 2**31)),
    (ValueError, "tag", lambda g: g.recv(1, -1)),
    (TypeError, "tag", lambda g: g.send(X, 1, ANY)),
    (TypeError, "tag", lambda g: g.recv(1, 1.5)),
    (ValueError, "op", lambda g: g.all_reduce(X, "average")),
    (TypeError, "op", lambda g: g.all_reduce(X, None)),
    (TypeError, "op", lambda g: g.all_reduce(X, ["sum"])),
    (TypeError, "mean", lambda g: g.all_reduce([1], "mean")),
    (TypeError, "band", lambda g: g.all_reduce(X, "band")),
    (TypeError, "dtype", lambda g: g.all_reduce(["text"])),
    (TypeError, "dtype", lambda g: g.scan(np.zeros(1, "M8[s]"), "max")),
    (TypeError, "_object", lambda g: g.all_gather(OBJECTS)),
    (TypeError, "_object", lambda g: g.all_gather(np.zeros(1, [("a", "O")]))),
    (TypeError, "_object", lambda g: g.all_gather(np.array(["text"], np.dtypes.StringDType()))),
    (TypeError, "_object", lambda g: g.all_reduce(np.ma.array(X))),
    (TypeError, "_object", lambda g: g.send({"a": 1}, 1)),
    (TypeError, "_object", lambda g: g.send(OBJECTS, 1)),
    (TypeError, "_object", lambda g: g.all_to_all_v([X, X, OBJECTS])),
    (TypeError, "None", lambda g: g.broadcast(None)),
    (TypeError, "None", lambda g: g.all_reduce(None)),
    (ValueError, "x", lambda g: g.all_gather([[1], [2, 3]])),
    (ValueError, "axis 0", lambda g: g.scatter(np.ones(4))),
    (ValueError, "axis 0", lambda g: g.reduce_scatter(np.ones((2, 3)))),
    (ValueError, "axis 0", lambda g: g.reduce_scatter(np.ones(4), np.add)),
    (ValueError, "axis 0", lambda g: g.all_to_all(1.0)),
    (ValueError, "xs", lambda g: g.scatter_v([X, X])),
    (TypeError, "xs", lambda g: g.all_to_all_v(None)),
    (ValueError, "3 ranks", lambda g: g.scatter_object([1, 2, 3, 4])),
    (TypeError, "pickle", lambda g: g.scatter_object([1, 2, threading.Lock()])),
    (TypeError, "pickle", lambda g: g.send_object((item for item in X), 1)),
    (ValueError, "out", lambda g: g.all_reduce(X, out=np.ones(5))),
    (ValueError, "out", lambda g: g.all_reduce(X, out=np.ones((6, 1)))),
    (ValueError, "out", lambda g: g.all_reduce(X, out=np.ones(6, np.int64))),
    (ValueError, "out", lambda g: g.all_reduce(X, out=READ_ONLY)),
    (ValueError, "out", lambda g: g.all_gather(X, out=X)),
    (ValueError, "out", lambda g: g.broadcast(X, out=np.ones(5))),
    (ValueError, "out", lambda g: g.recv(1, out=READ_ONLY)),
    (ValueError, "out", lambda g: g.sendrecv(X, 1, 1, out=READ_ONLY)),
    (TypeError, "out", lambda g: g.all_reduce(X, out=[0.0] * 6)),
    (TypeError, "out", lambda g: g.recv(1, out=OBJECTS)),
    (ValueError, r"out\['b'\] is read-only", lambda g: g.all_reduce_many({"b": X}, out={"b": READ_ONLY})),
    (TypeError, "color", lambda g: g.split(1.5)),
    (TypeError, "key", lambda g: g.split(0, None)),
    (ValueError, "ranks", lambda g: g.subgroup([0, 0])),
    (ValueError, "ranks", lambda g: g.subgroup([0, 3])),
    (ValueError, "ranks", lambda g: g.subgroup([0, -1])),
    (ValueError, "ranks", lambda g: g.subgroup([1, 2])),
    (ValueError, "ranks", lambda g: g.subgroup([])),
    (TypeError, "ranks", lambda g: g.subgroup(2)),
    (ValueError, "timeout", lambda g: init(timeout=-1)),
    (TypeError, "timeout", lambda g: wait_all([], "1")),
    (TypeError, "requests", lambda g: wait_all([X])),
    (ValueError, "requests", lambda g: wait_any([])),
]


def test_mistakes_of_one_rank_leave_no_trace(group):
    for _ in range(2):  # the second time, the calls that they resemble have been seen before
        for error, pattern, call in MISTAKES if group.rank == 0 else []:
            with pytest.raises(error, match=pattern):
                call(group)
                pytest.fail(f"the call in line {call.__code__.co_firstlineno} was accepted")
        assert (group.all_reduce(X, out=np.ones(6)) == 3).all()
        assert (group.broadcast(X, 0) == 1).all()
        assert (group.sendrecv(X, group.rank, group.rank) == 1).all()
    group.barrier()
    assert group.probe(block=False) is None
    with group.subgroup([0, 1, 2]) as new:
        assert new.all_reduce(1) == 3


def test_numpy_integers_are_ranks_and_tags(group):
    for _ in range(2):
        assert group.broadcast(np.array(group.rank), np.int8(2)) == 2
        assert group.sendrecv(X, np.int64(group.rank), np.uint8(group.rank), np.int32(9))[0] == 1


def test_members_of_a_string_enum_count_by_their_value(group):
    name = enum.Enum("Name", {"LARGEST": "max"}, type=str).LARGEST if group.rank else "max"
    assert group.all_reduce(group.rank, name) == 2
    with group.split(name) as same:
        assert same.size == 3


def test_any_is_no_number():
    with pytest.raises(TypeError):
        int(ANY)
    assert ANY != -1
