"""Over TCP, small frames that are sent in a row share packets, and still arrive without delay."""

import os
import socket
import struct

import pytest

from tests.support.helpers import freeze, while_frozen

pytestmark = pytest.mark.parametrize("transport", ["tcp"])

MESSAGES = 1  # the stream
PACKETS_WITH_DATA = struct.Struct("=156xI")  # in Linux's `struct tcp_info`


def connection_to(group, peer):
    return group._membership.runtime._connections.sockets[peer, MESSAGES]


def packets_sent(connection):
    return PACKETS_WITH_DATA.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, PACKETS_WITH_DATA.size))[
        0
    ]


def sends_at_once(connection):
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def converse(group):
    """After this, the kernel delays its acknowledgements in the hope of a reply."""
    for _ in range(20):
        group.sendrecv(0, 1 - group.rank, 1 - group.rank)


def test_a_burst_shares_packets_until_its_sender_waits(group):
    """The receiver is frozen, since one that keeps up is sent each frame at once."""
    receiver = group.broadcast_object(os.getpid(), root=1)
    if group.rank == 2:
        return
    converse(group)
    if group.rank == 1:
        freeze()
        assert [int(group.recv(0)) for _ in range(500)] == list(range(500))
        group.send(0, 0)
        return
    connection = connection_to(group, 1)
    with while_frozen(receiver):
        before = packets_sent(connection)
        for number in range(500):
            group.send(number, 1)
        assert packets_sent(connection) - before < 100 and not sends_at_once(connection)
        answer = group.irecv(1)
        with pytest.raises(TimeoutError):
            answer.wait(0.001)
        assert sends_at_once(connection)
    answer.wait()


def test_a_receiver_that_has_used_up_a_burst_stops_delaying_its_acknowledgements(group):
    """Else the end of a burst would take 40 ms to come, if its sender had gone on to compute."""
    if group.rank == 2:
        return
    converse(group)
    if group.rank == 0:
        for number in range(30):
            group.send(number, 1)
        return
    assert [int(group.recv(0)) for _ in range(30)] == list(range(30))
    assert group.irecv(0).cancel()
    assert connection_to(group, 0).getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
