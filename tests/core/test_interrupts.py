"""Once an exception has left a blocking call, at any bytecode, nothing reads its input or writes its `out`."""

import itertools
import sys
import threading
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest

from collectives import JobError
from collectives._core import waiting
from collectives._core.entry import hooks
from tests.suites import in_cluster, in_soak
from tests.support.helpers import LARGE, until

OLD, NEW, UNTOUCHED = 1, -1, -7


class Subclass(np.ndarray):
    """Such an input takes the call through Python before it starts."""


CALLS = {
    "send": (lambda group, x, out: group.send(x, 1), None),
    "recv": (lambda group, x, out: group.recv(1, out=out), None),
    "sendrecv": (lambda group, x, out: group.sendrecv(x, 1, 1, out=out), None),
    "all_reduce": (lambda group, x, out: group.all_reduce(x, out=out), 2 * OLD),
    "all_reduce_many": (
        lambda group, x, out: group.all_reduce_many([x, np.ones(1)], out=[out, np.ones(1)])[0],
        2 * OLD,
    ),
}


@contextmanager
def short_slices():
    """All waiting is left to Python, as in a trace, and it gets to the end of its loop at once."""
    hooks.install(on_start=lambda request: None)
    try:
        with mock.patch.multiple(waiting, _FIRST_SLICE=0, _SLICE=0):
            yield
    finally:
        hooks.install(on_start=None)


def interrupt_at(point, unit, call):
    """Raises within `call` at that bytecode or line. Says whether it had then been all round its waiting loop."""
    left, rounds = point, 0

    def trace(frame, event, _):
        nonlocal left, rounds
        frame.f_trace_opcodes = unit == "opcode"
        rounds += event == "call" and frame.f_code.co_name == "_end_hopeless"
        if event == unit and (left := left - 1) == 0:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return rounds > 1
    finally:
        sys.settrace(None)
    return True


def sweeps():
    """tcp has the entry that auto has, and the sweeps on zmq are long."""
    quick = {"auto": CALLS, "tcp": ["send", "recv"], "zmq": ["send", "recv", "all_reduce"]}
    for transport, name in itertools.product(quick, CALLS):
        yield (in_cluster if name in quick[transport] else in_soak)(transport, name)


@pytest.mark.parametrize(("transport", "name"), list(sweeps()))
def test_at_every_bytecode(group, name):
    sweep(group, name, "opcode")


@pytest.mark.parametrize("name", ["send", "all_reduce"])
@pytest.mark.parametrize("transport", ["auto"])
def test_at_every_line(group, name):
    sweep(group, name, "line")


def sweep(group, name, unit):
    """Rank 1 stays out of the library until rank 0 has been interrupted and has reused its arrays."""
    turn = group.shared_array(1, int)
    if group.rank == 2:
        return
    call, right = CALLS[name]
    count = LARGE // 4 if group.transport != "zmq" and name != "recv" else 16  # zmq copies all at once
    x, out = (np.empty(count, np.int32).view(Subclass) for _ in range(2))
    with group.subgroup([0, 1]) as control:
        for point in itertools.count(1):
            x[:] = OLD
            pair = control.subgroup([0, 1])
            if group.rank == 0:
                with short_slices():
                    last = interrupt_at(point, unit, lambda pair=pair: call(pair, x, out))
                x[:], out[:], turn[0] = NEW, UNTOUCHED, point
                assert_no_lock_is_held(control)
                pair.send(0, 1, tag=1) if right is None else pair.close()
                control.send_object(last, 1)
                control.barrier()
                if name in ("recv", "sendrecv"):
                    assert (pair.irecv(1).wait(20) == OLD).all(), "the interrupted receive took the message"
                assert (out == UNTOUCHED).all()
            else:
                until(lambda point=point: turn[0] == point)
                if right is None:
                    answer(pair, x, name)
                else:
                    with suppress(JobError):
                        assert (call(pair, x, out) == right).all()
                last = control.recv_object(0)
                control.barrier()
            control.barrier()
            with suppress(JobError):
                pair.close()
            if last:
                break
    assert point > 20


def answer(pair, x, name):
    if name != "send":
        pair.send(x, 0)
    pair.recv(0, tag=1)
    if pair.probe(0, block=False):
        assert (pair.recv(0) == OLD).all()


def assert_no_lock_is_held(group):
    other = threading.Thread(target=group.probe, kwargs={"block": False}, daemon=True)
    other.start()
    other.join(20)
    assert not other.is_alive()
