"""The coordinator as a process of its own, for jobs that another launcher started."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from ..listening import listen
from ..senders import own_thread
from .server import Server, endpoint_of

_STARTER_CHECK_SECONDS = 0.5


def start_coordinator(
    size: int,
    secret: str,
    address: str,
    ports: tuple[int, int] | None = None,
    host_timeout: float = 30.0,
    stall_warning: float = 60.0,
) -> str:
    """Return the endpoint of a new coordinator, which prints to our stderr and ends with the job."""
    # The program may have found these packages through a path that it added itself.
    homes = [os.path.dirname(sys.modules[package].__path__[0]) for package in ("collectives", "zmq")]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *homes]))
    with listen(address, ports) as listener:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,  # for the secret, which must not show on a command line
            stdout=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": path},
            pass_fds=[listener.fileno()],
            start_new_session=True,  # ranks that catch a signal still need it
        )
        settings = [listener.fileno(), os.getpid(), size, secret, host_timeout, stall_warning]
        assert process.stdin is not None
        with process.stdin:
            process.stdin.write(json.dumps(settings).encode())
        own_thread(process.wait, "reaper").start()
        return endpoint_of(listener)


def _say(text: str) -> None:
    with suppress(OSError):  # whoever read rank 0's output may be gone
        print(text, file=sys.stderr, flush=True)


def main() -> None:
    descriptor, starter, size, secret, host_timeout, stall_warning = json.load(sys.stdin)
    # Schedulers signal every process of a job, and the ranks may need us to save their work. We end when they do.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    quits: list[int] = []
    signal.signal(signal.SIGQUIT, lambda number, frame: quits.append(number))
    listener = socket.socket(fileno=descriptor)
    server = Server(
        listener, size, secret, say=_say, stall_warning=stall_warning, host_timeout=host_timeout, supervised=False
    )
    while not server.coordinator.finished():
        timeout = server.timeout()
        select.select(server.descriptors, [], [], min(_STARTER_CHECK_SECONDS, 1 if timeout is None else timeout))
        if os.getppid() != starter:
            server.coordinator.starter_ended(time.monotonic())
        if quits:
            quits.clear()
            server.report_stacks()
        server.serve()
    server.close()


if __name__ == "__main__":
    main()
