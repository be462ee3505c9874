"""The command `collectives run`."""

import os
import signal
import socket
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .._agent.processes import allow_descriptors
from .._cli.options import Options
from .._cli.parser import Parser, parse
from .._cli.plan import describe, make_plan
from .._head.head import Head, Host
from .._head.station import Station

_USAGE = "collectives run [options] (SCRIPT.py | -m MODULE | PROGRAM) [its arguments]"
_DESCRIPTION = """\
Start a program on several ranks. Everything after the program's name is the program's.

  collectives run -n 4 train.py --lr 0.1
  collectives run -n 4 -m pytest test_x.py
  collectives run --hosts a:4,b:4 train.py

The usual flags of mpirun, mpiexec and torchrun work too, such as -np, -H, -x and --nproc_per_node."""


def main(arguments: Sequence[str]) -> int:
    return launch(parse(Parser(_USAGE, _DESCRIPTION), arguments))


@contextmanager
def _terminal_kept() -> Iterator[None]:
    """A rank or an ssh that is killed at a prompt cannot turn the echo on again."""
    settings = None
    with suppress(OSError, termios.error):
        if os.tcgetpgrp(0) == os.getpgrp():  # in the background, the terminal is somebody else's
            settings = termios.tcgetattr(0)
    yield
    with suppress(OSError, termios.error):
        if settings and os.tcgetpgrp(0) == os.getpgrp() and not termios.tcgetattr(0)[3] & termios.ECHO:
            termios.tcsetattr(0, termios.TCSANOW, settings)


@_terminal_kept()
def launch(options: Options) -> int:
    """Run `options.program` as a job, and give its exit status. A process can do this only once."""
    plan = make_plan(options)
    for notice in options.notices if sys.stderr else ():
        print(f"collectives: {notice}", file=sys.stderr, flush=True)
    if options.dry_run:
        print(describe(plan, options), flush=True)
        return 0
    _repair_inheritance()
    allow_descriptors(sum(host.ranks for host in plan.hosts) * options.nnodes, options.transport, bool(options.trace))
    if options.nnodes == 1:
        return _lead(Station(options, plan, os.urandom(32).hex()))

    from .._head.nodes import follow, listen_as_head
    from .._head.token import find_token

    station = Station(options, plan, find_token(options))
    listener = listen_as_head(options)
    return _lead(station, listener) if listener else follow(station)


def _lead(station: Station, listener: socket.socket | None = None) -> int:
    """Run a job as its head, and return the exit status. Other nodes connect to `listener`."""
    options, plan = station.options, station.plan
    own = {Host(planned.label, planned.ranks): planned for planned in plan.hosts}
    nodes = [Host(f"node {index}", plan.hosts[0].ranks, is_node=True) for index in range(1, options.nnodes)]
    head = Head(station, [*own, *nodes])
    if listener:
        from .._head.nodes import Reception

        Reception(head, listener)
    remote = {host: planned for host, planned in own.items() if planned.by_ssh}
    for host, agent in zip((host for host in own if host not in remote), station.local_agents, strict=True):
        host.name = socket.gethostname()
        head.attach(host, agent)
    if not remote:
        return station.run()

    from .._head.ssh import Connections

    with Connections(head, remote):
        return station.run()


def _repair_inheritance() -> None:
    """Whoever started us may have closed standard streams, or blocked and ignored signals that we need."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
