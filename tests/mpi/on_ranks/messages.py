import array
import copy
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


def test_a_pickler_leaves_out_buffers_from_its_threshold_on():
    pickler, arrays = MPI.Pickle(threshold=16), [np.ones(1), np.arange(2.0)]
    data, buffers = pickler.dumps_oob(arrays)
    assert [len(each) for each in buffers] == [16]
    np.testing.assert_equal(pickler.loads_oob(data, buffers), arrays)
    pickler.PROTOCOL = 2
    assert pickler.dumps(7) == pickle.dumps(7, 2) != MPI.pickle.dumps(7)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_pickler_has_settings_of_its_own(duplicate):
    original = MPI.Pickle(protocol=3, threshold=16)
    other = duplicate(original)
    assert (other.PROTOCOL, other.THRESHOLD) == (3, 16)
    other.PROTOCOL = 2
    assert (original.dumps(7), other.dumps(7)) == (pickle.dumps(7, 3), pickle.dumps(7, 2))


def test_a_buffered_send_needs_no_receiver_and_keeps_the_values_at_its_call(comm, ring):
    x, space = np.full(50_000, comm.rank), bytearray(500_000)
    comm.Attach_buffer(space)
    comm.Bsend(x, ring[1])
    x[:] = -1
    comm.Barrier()
    comm.Recv(x)
    assert (x == ring[0]).all() and comm.Detach_buffer() is space


def test_a_shift_along_a_line_has_proc_null_on_one_side(comm):
    before, after = comm.Create_cart([3]).Shift(0, 1)
    mine, into, statuses = np.array([comm.rank + 1]), np.zeros((2, 1), int), [MPI.Status() for _ in range(3)]
    comm.Sendrecv(mine, after, 4, into[0], before, 4, statuses[0])
    comm.Isendrecv(mine, after, 5, into[1], before, 5).Wait()
    assert comm.sendrecv(comm.rank + 1, after, 6, None, before, 6, statuses[1]) == (comm.rank or None)
    comm.Sendrecv_replace(mine, after, 7, before, 7, statuses[2])
    assert into.tolist() == [[comm.rank]] * 2 and mine[0] == (comm.rank or 1)
    assert [status.source for status in statuses] == [before] * 3
    assert [status.tag for status in statuses] == ([4, 6, 7] if comm.rank else [MPI.ANY_TAG] * 3)


def test_replacing_a_long_message_sends_the_old_values(comm, ring):
    x = np.full(200_000, comm.rank)
    comm.Sendrecv_replace(x, ring[1], source=ring[0])
    comm.Isendrecv_replace(x, ring[1], source=ring[0]).Wait()
    assert (x == ring[1]).all()


def test_a_count_and_a_displacement_select_items(comm):
    into = np.zeros(5, "i")
    comm.Sendrecv([np.arange(5, dtype="i"), (2, 3)], comm.rank, recvbuf=[into, 3, 1, MPI.INT])
    assert into.tolist() == [0, 3, 4, 0, 0]
    comm.Sendrecv([np.arange(5, dtype="i"), (None, 4), "i"], comm.rank, recvbuf=[into, 1, MPI.INT])
    assert into.tolist() == [4, 3, 4, 0, 0]


def test_probes_select_by_tag_and_proc_null_always_has_a_message(comm, ring):
    sending, status = [comm.Isend(np.full(tag, tag, "i"), ring[1], tag) for tag in (1, 2)], MPI.Status()
    assert comm.Probe(tag=2, status=status) and (status.source, status.tag, status.count) == (ring[0], 2, 8)
    assert not comm.Iprobe(tag=3) and comm.Improbe(tag=3) is None
    message, into = comm.Improbe(ring[0], 2, status), np.zeros(3, "i")
    message.Irecv([into, 1, MPI.INT.Create_vector(2, 1, 2).Commit()]).Wait()
    assert into.tolist() == [2, 0, 2] and not message
    comm.Mprobe().Recv(into, status), MPI.Request.Waitall(sending)
    assert into.tolist() == [1, 0, 2] and status.tag == 1
    assert comm.Iprobe(MPI.PROC_NULL, status=status) and (status.source, status.count) == (MPI.PROC_NULL, 0)
    for message in comm.Mprobe(MPI.PROC_NULL), comm.Improbe(MPI.PROC_NULL):
        assert message == MPI.MESSAGE_NO_PROC
        message.Recv(into, status := MPI.Status())
        assert status.source == MPI.PROC_NULL and not message and MPI.MESSAGE_NO_PROC


def test_asking_for_a_status_leaves_the_request_active(comm):
    requests, status, statuses = [comm.Irecv(np.zeros(2), tag=tag) for tag in range(2)], MPI.Status(), []
    comm.Send(np.ones(1), comm.rank, 1)
    while not requests[1].Get_status(status):
        pass
    assert (status.tag, status.count) == (1, 8) and not requests[0].Get_status() and not requests[0].Test()
    assert MPI.Request.Get_status_any(requests) == (1, True) and MPI.Request.Get_status_some(requests) == [1]
    assert not MPI.Request.Get_status_all(requests) and not MPI.Request.Testall(requests) and all(requests)
    comm.Send(np.ones(2), comm.rank, 0)
    while not MPI.Request.Get_status_all(requests):
        pass
    assert all(requests) and MPI.Request.Testall(requests, statuses) and not any(requests)
    assert [(status.tag, status.count) for status in statuses] == [(0, 16), (1, 8)]


def test_tests_return_the_objects_that_have_arrived(comm):
    requests = [comm.irecv(tag=tag) for tag in range(4)]
    assert requests[0].test() == (False, None) == MPI.Request.testall(requests)
    for tag in 3, 1:
        comm.send(-tag, comm.rank, tag)
    while not MPI.Request.Get_status_all(requests[1::2]):
        pass
    assert MPI.Request.testsome(requests) == ([1, 3], [-1, -3])
    comm.send("two", comm.rank, 2)
    while not (found := MPI.Request.testany(requests))[1]:
        pass
    comm.send("zero", comm.rank, 0)
    assert found == (2, True, "two") and MPI.Request.waitsome(requests) == ([0], ["zero"])
    assert MPI.Request.testany(requests) == (MPI.UNDEFINED, True, None)


def test_the_status_of_a_failed_request_among_several_has_its_error(comm, error_class):
    sending, statuses = [comm.Isend(np.ones(length), comm.rank) for length in (1, 2)], [MPI.Status(), MPI.Status()]
    requests = [comm.Irecv(np.zeros(1)), comm.Irecv(np.zeros(1))]
    assert error_class(MPI.Request.Waitall, requests, statuses) == MPI.ERR_IN_STATUS
    assert [MPI.Get_error_class(status.error) for status in statuses] == [MPI.SUCCESS, MPI.ERR_TRUNCATE]
    MPI.Request.Waitall(sending)


def test_a_persistent_request_is_inactive_until_started_and_after_a_cancel(comm, error_class):
    into, status = np.zeros(1), MPI.Status()
    receive, send = comm.Recv_init(into), comm.Ssend_init(np.ones(1), comm.rank, 3)
    assert MPI.Request.Waitany([receive, send]) == MPI.UNDEFINED and receive.Test()
    receive.Start(), receive.Cancel(), receive.Wait(status)
    assert status.Is_cancelled() and receive
    send.Start()
    assert not send.Test() and error_class(send.Start) == MPI.ERR_REQUEST
    receive.Start()
    assert MPI.Request.Waitany([receive], status) == 0 == MPI.Request.Waitany([send, receive])
    assert (status.tag, status.Is_cancelled(), into[0]) == (3, False, 1)
    assert MPI.Request.Waitsome([send, receive]) is None
    receive.Free(), send.Free()


def test_the_callbacks_of_a_generalized_request():
    def query(status, log):
        log.append("query"), status.Set_elements(MPI.INT, 3)

    log, status = [], MPI.Status()
    request = MPI.Grequest.Start(query, lambda log: log.append("free"), lambda done, log: log.append(done), [log])
    request.Cancel()
    assert not request.Test()
    request.Complete(), request.Cancel(), request.Wait(status)
    assert log == [False, True, "query", "free"] and status.count == 12 and not request


def test_a_buffer_shares_the_memory_of_its_object():
    x = bytearray(b"abcd")
    whole = MPI.buffer(x)
    whole[0], whole[1:3], whole[3:][:] = 65, b"BC", 68
    assert x == b"ABCD" and (len(whole), whole[-1], whole.readonly) == (4, 68, False) and whole.obj is x
    assert MPI.buffer.fromaddress(MPI.Get_address(x) + 1, 2).tobytes() == b"BC" and whole.address == MPI.Get_address(x)
    with pytest.raises(TypeError):
        whole.toreadonly()[0] = 0
    whole.release()
    assert (len(whole), whole.address) == (0, 0)


def test_a_status_keeps_its_fields_through_copies():
    status = MPI.Status()
    status.Set_source(1), status.Set_tag(2), status.Set_error(MPI.ERR_TAG), status.Set_cancelled(True)
    status.Set_elements(MPI.INT, 3)
    for each in MPI.Status(status), pickle.loads(pickle.dumps(status)), MPI.Status.f2py(status.py2f()):
        fields = each.Get_source(), each.Get_tag(), each.Get_error(), each.Is_cancelled(), each.Get_count()
        assert fields == (1, 2, MPI.ERR_TAG, True, 12) and each == status != MPI.Status()
