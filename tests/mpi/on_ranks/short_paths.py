"""A short path must do what the general path does, only sooner."""

import gc
import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mpi4py import MPI

import collectives

OPS = [MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN, MPI.LAND, MPI.LOR, MPI.LXOR, MPI.BAND, MPI.BOR, MPI.BXOR, MPI.OP_NULL, None]
REDUCTIONS = ["Reduce", "Allreduce", "Scan", "Exscan", "Reduce_scatter_block"]
MOVES = ["Gather", "Scatter", "Allgather", "Alltoall"]


def on_both_paths(name, make_arguments):
    """What the call leaves in its buffers, or the kind of error, on one rank so that a refusal strands nobody."""
    method, outcomes = getattr(MPI.Intracomm, name), []
    for call in method, method.__call__:  # the stand-in's attributes are those of the general function
        arguments = make_arguments()
        try:
            call(MPI.COMM_SELF, *arguments)
            outcomes.append([each.tolist() for each in arguments if isinstance(each, np.ndarray)])
        except Exception as error:
            outcomes.append(type(error))
    return outcomes


def functions_entered(call, *arguments):
    entered = set()
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code.co_name))
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return entered


def common_calls(comm, ring, x, into, table):
    for start in "", "I":
        calls = [("Barrier",), ("Bcast", x), ("Alltoall", x, into), ("Allgather", x, table), ("Gather", x, table)]
        calls += [("Scatter", table, x), ("Reduce_scatter_block", table, x), ("Allreduce", MPI.IN_PLACE, into)]
        calls += [(name, *each) for name in REDUCTIONS[:4] for each in [(x, into), ([x, MPI.DOUBLE], into, MPI.MAX)]]
        for name, *arguments in calls:
            if request := getattr(comm, (start + name).capitalize())(*arguments):
                request.Wait()
    comm.Sendrecv(x, ring[1], recvbuf=into, status=MPI.Status())
    comm.Send(x, dest=np.int64(ring[1]), tag=3), comm.Recv([into, 3, MPI.DOUBLE])
    requests = [comm.Irecv(into, ring[0]), comm.Isend(x, ring[1])]
    MPI.Request.Waitany(requests), MPI.Request.Waitany(requests)
    MPI.Request.Testany(requests := [comm.Iallreduce(x, into)]), MPI.Request.Waitall(requests)


def test_the_common_calls_on_plain_arrays_take_them(comm, ring):
    if collectives.init().transport == "zmq":
        pytest.skip("the short paths are in the native engine")
    entered = functions_entered(common_calls, comm, ring, np.ones(3), np.ones(3), np.ones((3, 3)))
    assert not entered & {"region_of", "_live", "_done_among"}
    assert "region_of" in functions_entered(MPI.Intracomm.Bcast.__call__, comm, np.ones(3))


def test_they_keep_no_references(comm, ring):
    arrays = np.ones(3), np.ones(3), np.ones((3, 3))

    def counts():
        common_calls(comm, ring, *arrays)
        comm.Allreduce(arrays[0], arrays[1], MPI.LXOR)
        with pytest.raises(MPI.Exception):
            comm.Sendrecv(arrays[0], 0, recvbuf=arrays[1], source=9)
        gc.collect()
        return [*map(sys.getrefcount, (*arrays, comm._state, comm._state.context, MPI.MAX._state))]

    assert counts() == counts()


@pytest.mark.parametrize("name", REDUCTIONS)
def test_both_paths_take_the_same_ops_and_dtypes(name):
    for op, dtype in itertools.product(OPS, [*"?bBhilqQefdgFDG", ">f8", "S2", "M8[s]", "i4,i4", "O"]):
        short, general = on_both_paths(name, lambda: (np.ones(2, dtype), np.zeros(2, dtype), op))  # noqa: B023
        assert short == general, (op, dtype)


@pytest.mark.parametrize("name", REDUCTIONS + MOVES)
def test_both_paths_take_the_same_buffers(name):
    buffers = [
        *(lambda: np.arange(4.0), lambda: np.zeros(4), lambda: np.zeros(5), lambda: np.zeros(4, int)),
        *(lambda: np.zeros(0), lambda: np.ones(8)[::2], lambda: np.ones((2, 2), order="F"), lambda: np.ones(4, ">f8")),
        *(lambda: np.frombuffer(bytes(32)), lambda: bytearray(32), lambda: None, lambda: MPI.IN_PLACE, lambda: 5),
    ]
    for index, (source, target) in enumerate(itertools.product(buffers, repeat=2)):
        short, general = on_both_paths(name, lambda: (source(), target()))  # noqa: B023
        assert short == general, divmod(index, len(buffers))


def test_items_must_divide_among_the_ranks_and_only_a_root_is_in_place(comm, error_class):
    if pair := comm.Split(0 if comm.rank < 2 else MPI.UNDEFINED):
        with pytest.raises(ValueError, match="3 items, which do not divide into 2"):
            pair.Alltoall(np.ones(3), np.ones(3))
    assert error_class(comm.Reduce, MPI.IN_PLACE, np.ones(1), MPI.SUM, (comm.rank + 1) % 3) == MPI.ERR_BUFFER


def test_waitall_ends_requests_of_every_kind_and_names_the_truncated_one(comm):
    fits, short = np.zeros(2), np.zeros(1)
    requests = [comm.Irecv(fits, MPI.PROC_NULL), comm.Irecv(fits, tag=1), MPI.REQUEST_NULL, comm.Irecv(short, tag=2)]
    requests += [comm.Isend(np.ones(2), comm.rank, tag) for tag in (1, 2)]
    with pytest.raises(MPI.Exception, match=r"request 3 failed .* 16 bytes, but the buffer takes 8"):
        MPI.Request.Waitall(requests)
    assert not any(requests) and fits.tolist() == [1, 1]


@pytest.mark.parametrize("call", ["Recv", "recv", "Probe"])
@pytest.mark.parametrize("tag", [1, np.int64(1)], ids=["int", "numpy"])
def test_a_signal_handlers_error_is_not_taken_for_a_wrong_argument(comm, call, tag):
    def handler(*_):
        raise ValueError("from the handler")

    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(ValueError, match="from the handler"), ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: (time.sleep(0.1), os.kill(os.getpid(), signal.SIGUSR2)))
            getattr(comm, call)(*[np.zeros(1)] * (call == "Recv"), tag=tag)
    finally:
        signal.signal(signal.SIGUSR2, previous)
