import array
import functools
import json
import pickle
import threading

import numpy as np
import pytest
from mpi4py import MPI


@pytest.mark.parametrize("mode", ["Isend", "Issend", "Ibsend", "Irsend"])
def test_a_larger_buffer_keeps_its_tail(comm, ring, spec, mode):
    MPI.Attach_buffer(bytearray(1000))
    into, status = np.full(5, -1.0), MPI.Status()
    receiving = comm.Irecv(spec(into))
    comm.Barrier()
    sending = getattr(comm, mode)(spec(np.full(3, float(comm.rank))), ring[1], 7)
    receiving.Wait(status), sending.Wait()
    assert len(MPI.Detach_buffer()) == 1000
    assert into.tolist() == [ring[0]] * 3 + [-1, -1] and not receiving and not sending
    assert (status.source, status.tag, status.count, status.Get_count(MPI.DOUBLE)) == (ring[0], 7, 24, 3)


@pytest.mark.parametrize("how", ["Recv", "Wait", "Waitall", "Mprobe"])
def test_truncation_is_an_error_that_consumes_the_message(comm, ring, spec, error_class, how):
    sending, into = comm.Isend(np.ones(3), ring[1]), spec(np.empty(2))
    receive = {
        "Recv": lambda: comm.Recv(into),
        "Wait": lambda: comm.Irecv(into).Wait(),
        "Waitall": lambda: MPI.Request.Waitall([comm.Irecv(into)]),
        "Mprobe": lambda: comm.Mprobe().Recv(into),
    }[how]
    assert error_class(receive) == (MPI.ERR_IN_STATUS if how == "Waitall" else MPI.ERR_TRUNCATE)
    assert sending.Wait() and not comm.Iprobe()


def test_any_buffer_travels_in_memory_order(comm, ring):
    into = np.empty(6)
    comm.Sendrecv(np.arange(6.0).reshape(2, 3, order="F"), ring[1], recvbuf=into)
    assert into.tolist() == list(range(6))
    for buffer in bytearray([comm.rank]), array.array("i", [comm.rank]), memoryview(bytearray([comm.rank])):
        comm.Sendrecv_replace(buffer, ring[1])
        assert buffer[0] == ring[0]


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def test_dlpack_tensors_are_buffers(comm):
    x = np.ones(3, np.float32)
    comm.Allreduce(MPI.IN_PLACE, OnlyDLPack(x))
    assert x.tolist() == [3, 3, 3]


def test_wrong_arguments_are_refused_before_anything_is_sent(comm, error_class):
    x = np.ones(6)
    assert error_class(comm.Send, x, 3) == error_class(comm.send, x, -7) == MPI.ERR_RANK
    assert error_class(comm.Recv, x, 0, -5) == error_class(comm.Isend, x, 0, -1) == MPI.ERR_TAG
    assert error_class(comm.Bcast, x, 3) == error_class(comm.bcast, x, -1) == MPI.ERR_ROOT
    assert error_class(comm.Allreduce, MPI.IN_PLACE, x, MPI.BOR) == MPI.ERR_OP
    assert error_class(MPI.COMM_NULL.Send, x, 0) == MPI.ERR_COMM
    with pytest.raises((ValueError, BufferError), match="not contiguous"):
        comm.Send(x[::2], 0)
    with pytest.raises(BufferError):
        comm.Recv(b"fixed")
    with pytest.raises(ValueError):
        comm.Allreduce(x, np.ones(6, int))
    assert comm.allreduce(1) == 3 and not comm.Iprobe()


SWAPPED = np.dtype(float).newbyteorder()
# Each call on one rank, with an array of three items in one place and a native array in the other.
USES = [
    lambda comm, x, other: comm.Send(x, 0),
    lambda comm, x, other: comm.Isend(x, 0),
    lambda comm, x, other: comm.Issend(x, 0),
    lambda comm, x, other: (comm.Isend(other, 0), comm.Recv(x)),
    lambda comm, x, other: comm.Irecv(x),
    lambda comm, x, other: comm.Sendrecv(x, 0, recvbuf=other),
    lambda comm, x, other: comm.Sendrecv(other, 0, recvbuf=x),
    lambda comm, x, other: comm.Bcast(x),
    lambda comm, x, other: comm.Gatherv(x, [other, [3]]),
    lambda comm, x, other: comm.Gatherv(other, [x, [3]]),
    lambda comm, x, other: comm.Allgatherv(x, [other, [3]]),
    lambda comm, x, other: comm.Allgatherv(other, [x, [3]]),
    lambda comm, x, other: comm.Scatterv([x, [3]], other),
    lambda comm, x, other: comm.Scatterv([other, [3]], x),
    lambda comm, x, other: comm.Alltoallv([x, [3]], [other, [3]]),
]


def test_a_foreign_byte_order_is_refused_unless_a_datatype_is_named():
    alone, swapped, native = MPI.COMM_SELF.Dup(), np.arange(3.0).astype(SWAPPED), np.zeros(3)
    alone.Sendrecv([swapped, MPI.DOUBLE], 0, recvbuf=native)
    assert native.tobytes() == swapped.tobytes()
    calls = [functools.partial(use, alone, swapped, native) for use in USES]
    for name in "Gather", "Scatter", "Allgather", "Alltoall":
        calls += [functools.partial(getattr(alone, name), *pair) for pair in [(swapped, native), (native, swapped)]]
    for name in "Reduce", "Allreduce", "Iallreduce", "Reduce_scatter_block", "Scan", "Exscan":
        calls.append(functools.partial(getattr(alone, name), swapped, swapped.copy()))
    for call in calls:
        with pytest.raises(BufferError, match="byte order"):
            call()
    alone.Free()


def test_a_synchronous_send_ends_only_once_it_is_matched(comm, ring):
    sending = comm.issend("x", ring[1])
    comm.Probe(ring[0])
    comm.Barrier()
    assert not sending.Test()
    comm.Barrier()
    assert comm.recv() == "x" and sending.wait() is None


@pytest.mark.parametrize("kind", [float, np.float64, np.int32, bool, np.bool_])
def test_any_number_is_a_rank_tag_or_color(comm, kind):
    zero, one, x = kind(0), kind(1), np.array([comm.rank])
    alone = comm.Split(comm.rank + zero, one)
    alone.send("x", zero, one), alone.Sendrecv_replace(x, zero, zero, zero, zero)
    assert alone.probe(zero, one) and alone.recv(source=zero, tag=one) == "x"
    comm.Bcast(x, one)
    assert x[0] == comm.bcast(comm.rank, one) == comm.Split(one).size - 2 == 1


def test_proc_null_moves_nothing(comm):
    x, status = np.ones(1), MPI.Status()
    comm.Send(x, MPI.PROC_NULL), comm.send(x, MPI.PROC_NULL)
    comm.Sendrecv(x, MPI.PROC_NULL, 0, x, MPI.PROC_NULL, status=status)
    assert (status.source, status.count) == (MPI.PROC_NULL, 0) and comm.irecv(source=MPI.PROC_NULL).wait() is None


def test_a_matched_probe_takes_the_message_out_of_the_queue(comm, ring):
    assert comm.improbe() is None
    comm.Barrier()
    comm.send("first", ring[1]), comm.send("second", ring[1])
    message = comm.mprobe()
    assert comm.recv() == "second" and message.recv() == "first" and not message


def test_waits_and_tests_on_several_requests(comm):
    requests = [comm.irecv(tag=0), MPI.REQUEST_NULL, comm.irecv(tag=1), comm.Irecv(np.empty(1), tag=2)]
    assert MPI.Request.Testany(requests) == (MPI.UNDEFINED, False) and MPI.Request.Testsome(requests) == []
    comm.send("one", comm.rank, 1)
    assert MPI.Request.waitany(requests) == (2, "one") and not MPI.Request.Testall(requests)
    requests[3].Cancel()
    statuses = []
    assert MPI.Request.Waitsome(requests, statuses) == [3] and statuses[0].Is_cancelled()
    comm.send("zero", comm.rank, 0)
    assert MPI.Request.waitall(requests) == ["zero", None, None, None]
    assert MPI.Request.Waitany(requests) == MPI.UNDEFINED and MPI.Request.Waitsome(requests) is None


@pytest.mark.parametrize("how", ["Waitany", "Testany"])
def test_any_one_of_several_requests_on_buffers(comm, error_class, how):
    def any_one(status=None):
        if how == "Waitany":
            return MPI.Request.Waitany(requests, status)
        while not (found := MPI.Request.Testany(requests, status))[1]:
            pass
        return found[0]

    into, status = np.zeros((4, 2)), MPI.Status()
    requests = [MPI.Request(), *(comm.Irecv(into[tag], comm.rank, tag) for tag in range(4))]
    assert MPI.Request.Testany(requests) == (MPI.UNDEFINED, False)
    comm.Send(np.ones(1), comm.rank, 2)
    assert any_one(status) == 3 and (status.tag, status.count) == (2, 8) and into[2].tolist() == [1, 0]
    comm.Send(np.ones(3), comm.rank, 1)
    assert error_class(any_one) == MPI.ERR_TRUNCATE
    requests[4].Cancel()
    assert any_one(status) == 4 and status.Is_cancelled()
    comm.Send(np.ones(2), comm.rank, 0)
    assert any_one() == 1 and not any(requests) and any_one() == MPI.UNDEFINED


def test_persistent_requests_read_their_buffers_at_each_start(comm, ring):
    x, into, total = np.zeros(1), np.zeros(1), np.zeros(1)
    requests = [comm.Send_init(x, ring[1]), comm.Recv_init(into, ring[0]), comm.Allreduce_init(x, total)]
    for step in range(3):
        x[0] = step + comm.rank
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert (into[0], total[0]) == (step + ring[0], 3 * step + 3) and all(requests)
    for request in requests:
        request.Free()


def test_a_generalized_request_ends_when_a_thread_completes_it():
    request = MPI.Grequest.Start()
    threading.Timer(0.01, MPI.Grequest(request).Complete).start()
    assert MPI.Request.Waitany([request]) == 0


def test_requests_outlive_their_communicator(comm, ring):
    other, into = comm.Dup(), np.zeros(1)
    requests = [other.Irecv(into), other.Isend(np.ones(1), ring[1])]
    other.Free()
    MPI.Request.Waitall(requests)
    assert into[0] == 1


def test_free_neither_waits_for_nor_cancels_requests_that_were_let_go(comm):
    other, into = comm.Dup(), np.zeros(1)
    if comm.rank == 0:
        other.issend("dropped", 1)
        other.Irecv(into, 1).Free()
        other.Free()
    comm.Barrier()
    if comm.rank == 1:
        assert other.recv() == "dropped"
        other.Ssend(np.ones(1), 0)
    other.free()
    comm.Barrier()
    assert into[0] == (comm.rank == 0)


def test_pickles_are_plain_messages_and_the_pickler_can_be_replaced(comm, ring):
    comm.Send(pickle.dumps(7), ring[1])
    assert comm.recv() == 7
    MPI.pickle.__init__(lambda obj: json.dumps(obj).encode(), lambda data: json.loads(bytes(data)))
    try:
        assert comm.sendrecv((1, 2), ring[1]) == comm.bcast((1, 2)) == [1, 2]
    finally:
        MPI.pickle.__init__()
