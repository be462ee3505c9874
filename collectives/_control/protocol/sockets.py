"""The ZeroMQ sockets between the ranks and their coordinator."""

import sys

import zmq

from .messages import MAX_MESSAGE_BYTES

PURPOSE = "coordinator"


def open_socket(
    context: zmq.Context[zmq.Socket[bytes]], kind: int, endpoint: str, patience: float
) -> zmq.Socket[bytes]:
    """A socket for `endpoint` that never blocks a sender or drops a message. The caller binds or connects it."""
    socket = context.socket(kind)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.SNDHWM, 0)
    socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
    socket.set(zmq.IPV6, "[" in endpoint)
    if not is_on_loopback(endpoint):
        watch_host(socket, patience)
    return socket


def is_on_loopback(endpoint: str) -> bool:
    return endpoint.startswith(("tcp://127.", "tcp://[::1]"))


def watch_host(socket: zmq.Socket[bytes], patience: float) -> None:
    """Drop a connection within `patience` seconds of the other host's falling silent, even with data under way."""
    socket.set(zmq.TCP_MAXRT, int(keep_alive(socket, patience) * 1000))


def keep_alive(socket: zmq.Socket[bytes], patience: float) -> float:
    """The same, for a connection that has nothing to send. Returns the seconds of silence that it allows.

    These are TCP's probes, which the other kernel answers. ZeroMQ's heartbeats would drop a process that is merely
    stopped, by SIGSTOP or by a debugger.
    """
    interval = min(max(1, int(patience / 10)), 3600)
    silence = min(max(1, 0.8 * patience - interval), 100 * interval)  # leaves time to tell the ranks
    socket.set(zmq.TCP_KEEPALIVE, 1)
    socket.set(zmq.TCP_KEEPALIVE_IDLE, interval)
    socket.set(zmq.TCP_KEEPALIVE_INTVL, interval)
    socket.set(zmq.TCP_KEEPALIVE_CNT, max(1, int(silence / interval) - 1))
    return silence


def next_event(monitor: zmq.Socket[bytes]) -> tuple[int, int]:
    """A monitor's next event, with its value. pyzmq's own helper for this would import asyncio."""
    head, _endpoint = monitor.recv_multipart()
    return int.from_bytes(head[:2], sys.byteorder), int.from_bytes(head[2:], sys.byteorder)


def readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(int(socket.get(zmq.EVENTS)) & zmq.POLLIN)
