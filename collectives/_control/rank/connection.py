"""A rank's connection to its coordinator. One thread owns the socket; any thread may send."""

import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import zmq

from ..job import Job
from ..protocol.keys import guard_client
from ..protocol.messages import FROM_RANK, MAX_MESSAGE_BYTES, TO_RANK, Closed, FromRank, ToRank
from ..protocol.records import CallHistory
from ..protocol.sockets import PURPOSE, next_event, open_socket, readable
from ..senders import own_thread

_TICK_MILLISECONDS = 200
_CURVE_OVERHEAD = 64
_FEW_RUNS, _MOST_CLOSED = 8, 64  # so many groups with so short a history fit one message
_MOST_UNSENT = 512  # histories that wait for a tick: a whole tick's worth can take megabytes
_MAX_ATTEMPTS = 20  # a coordinator listens before its ranks start, so retrying for long would only hide an error
_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class Connection:
    """Calls `receive` with each message, and `tick` after each wake-up and a few times a second, on its own thread."""

    def __init__(self, job: Job, receive: Callable[[ToRank], None], tick: Callable[[], None]) -> None:
        self.broken = False  # for good: a coordinator never takes a rank back
        self._receive, self._tick = receive, tick
        self._established = False
        self._attempts = 0
        self._descriptor: int | None = None
        self._outbox: deque[bytes | CallHistory] = deque()
        self._closing = False
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = open_socket(self._context, zmq.DEALER, job.coordinator, job.host_timeout)
        guard_client(self._socket, job.secret, PURPOSE)
        self._monitor = self._socket.get_monitor_socket(_EVENTS)
        self._socket.connect(job.coordinator)
        self._bell, self._bell_push = (open(end, mode, 0) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True))  # noqa: SIM115
        os.set_blocking(self._bell_push.fileno(), False)
        self._thread = own_thread(self._run, "control")

    def start(self) -> None:
        self._thread.start()

    def send(self, message: FromRank) -> None:
        # The coordinator hangs up on a message that is too long. It is better to drop the message.
        if not self.broken and len(data := FROM_RANK.encode(message)) < MAX_MESSAGE_BYTES - _CURVE_OVERHEAD:
            self._outbox.append(data)
            self._ring()

    def send_closed(self, history: CallHistory) -> None:
        """Short-lived groups share a message, which goes with the next tick or before the next other message."""
        if history.failed or len(history.recent) > _FEW_RUNS:
            self.send(Closed([history]))
        elif not self.broken:
            self._outbox.append(history)
            if len(self._outbox) == _MOST_UNSENT:
                self._ring()

    def close(self) -> None:
        self._closing = self.broken = True
        self._ring()
        self._thread.join(2)

    def forget(self) -> None:
        """In a forked child, where our copy of the descriptor would hide the parent's death."""
        if self._descriptor is not None and not self.broken:
            with suppress(OSError):
                os.close(self._descriptor)
        self.broken = True
        self._bell.close()
        self._bell_push.close()

    def _ring(self) -> None:
        with suppress(ValueError, OSError):  # closed meanwhile
            self._bell_push.write(b"!")

    def _run(self) -> None:
        # A signal must interrupt the program's thread, not this one.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
        poller = zmq.Poller()
        for source in (self._socket, self._monitor, self._bell.fileno()):
            poller.register(source, zmq.POLLIN)
        try:
            while not self._closing:
                if self._bell.fileno() in dict(poller.poll(_TICK_MILLISECONDS)):
                    self._bell.read(4096)
                while self._outbox:
                    with suppress(zmq.Again):  # ZeroMQ drops a connection for good after a protocol error
                        self._socket.send(self._next_message(), zmq.DONTWAIT)
                # In this order, what the coordinator said just before it hung up is heard before we count it as lost.
                events = []
                while readable(self._monitor):
                    events.append(next_event(self._monitor))
                while readable(self._socket):
                    self._receive(TO_RANK.decode(self._socket.recv()))
                for event in events:
                    self._note(*event)
                self._tick()
        finally:
            self.broken = True
            self._socket.disable_monitor()
            self._context.destroy(linger=0)
            self._bell_push.close()
            self._bell.close()

    def _next_message(self) -> bytes:
        histories: list[CallHistory] = []
        while self._outbox and len(histories) < _MOST_CLOSED and isinstance(first := self._outbox[0], CallHistory):
            histories.append(first)
            self._outbox.popleft()
        return FROM_RANK.encode(Closed(histories)) if histories else cast(bytes, self._outbox.popleft())

    def _note(self, event: int, value: int) -> None:
        if event == zmq.EVENT_CONNECTED:
            self._descriptor = value
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._established = True
        else:
            self._descriptor = None
            self._attempts += 1
            self.broken |= self._established or self._attempts > _MAX_ATTEMPTS
