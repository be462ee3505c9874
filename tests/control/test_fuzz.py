"""Whatever bytes or messages come, the coordinator does not crash, spin or allocate without bound."""

import contextlib
import json
import pickle
import tracemalloc
import typing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from collectives._control.protocol import messages as m
from collectives._control.protocol.records import Cause
from tests.control.simulation import Simulation

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
RANKS = st.integers(0, 2)


def values_of(kind):
    """Well-typed values. Most numbers are small, so that messages meet on the same ranks, groups and calls."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    simple = {
        int: st.sampled_from([0, 1, 2] * 8 + [-1, 3, 2**64 - 1]),
        float: st.sampled_from([0.0, 0.3, 100.0, -1.0, 1e300]),
        str: st.sampled_from(["", "call", "shape", "{0}%s\n", "\ud800"]),
        bool: st.booleans(),
        type(None): st.none(),
        typing.Any: st.none(),
        Cause: st.sampled_from(Cause),
        list[list[int]]: st.lists(st.lists(RANKS, min_size=3, max_size=3), max_size=1),
    }
    if kind in simple:
        return simple[kind]
    if origin in (list, tuple):
        return st.lists(values_of(arguments[0]), max_size=2).map(origin)
    if origin is dict:
        return st.dictionaries(*map(values_of, arguments), max_size=2)
    if arguments:
        return st.one_of(*map(values_of, arguments))
    return st.builds(kind, *map(values_of, kind.__annotations__.values()))


MESSAGES = values_of(m.FromRank)
JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists)
EVENTS = st.one_of(
    st.tuples(st.just("send"), RANKS, MESSAGES),
    st.tuples(st.just("send"), RANKS, values_of(m.State | m.Failed | m.Closed)),
    st.tuples(st.just("wait"), st.sampled_from([0.1, 1, 100])),
    st.tuples(st.just("exit"), RANKS, st.sampled_from([0, 1, -9, -200])) | st.tuples(st.just("hello"), RANKS),
)


@seeded
@given(MESSAGES)
def test_a_message_survives_the_wire(message):
    assert m.FROM_RANK.decode(m.FROM_RANK.encode(message)) == message


@seeded
@given(MESSAGES, JSON, st.binary(max_size=4), st.integers(0, 999))
def test_a_damaged_message_is_refused_or_well_formed(message, value, junk, position):
    data, fields = m.FROM_RANK.encode(message), list(json.loads(m.FROM_RANK.encode(message))[1])
    fields[position % len(fields)] = value
    cut = position % len(data)
    for damaged in (data[:cut] + junk + data[cut + 1 :], json.dumps([type(message).__name__, fields]).encode()):
        with contextlib.suppress(ValueError):
            decoded = m.FROM_RANK.decode(damaged)
            assert m.FROM_RANK.decode(m.FROM_RANK.encode(decoded)) == decoded


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[" * 100_000,
        b'["Raised",[' + b"9" * 100_000 + b"]]",
        b'["Raised",[true]]',
        b'["Raised",[1,2]]',
        b'["Hello",["0",0,1,"h",NaN,{}]]',
        b'["Hello",["0",0,1,"h",1e999,{}]]',
        b'["Welcome",[[]]]',
        pickle.dumps(m.Raised(1)),
    ],
    ids=lambda data: repr(data[:24]),
)
def test_what_is_no_message_is_refused(data):
    with pytest.raises(ValueError):
        m.FROM_RANK.decode(data)


@settings(seeded, max_examples=150)
@given(st.lists(EVENTS, min_size=8, max_size=30), st.booleans(), st.booleans())
def test_any_run_of_events_is_survived_and_comes_to_rest(events, meet, supervised):
    job = Simulation(3, meet=meet, supervised=supervised)
    tracemalloc.start()
    try:
        for name, *arguments in events:
            getattr(job, name)(*arguments)
        job.coordinator.report_stacks(job.now)
        job.advance()
        job.wait(1000)
        for rank in job.everyone:
            job.exit(rank, 1)
        assert all(job.coordinator.blame(rank, job.now) for rank in job.everyone)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    job.wait(1000)
    assert isinstance(job.coordinator.unnoticed(), str)
    assert job.coordinator.finished() and job.coordinator.deadline() is None
