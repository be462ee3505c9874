"""The command `collectives run`."""

import os
import signal
import socket
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .._agent.processes import allow_descriptors
from .._cli.job_spec import describe, make_spec
from .._cli.options import Options
from .._cli.parser import Parser, parse
from .._head.head import Head, Host
from .._head.supervisor import Supervisor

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
    """Run `options.program` as a job, and return its exit status. A process can do this only once."""
    spec = make_spec(options)
    for notice in options.notices if sys.stderr else ():
        print(f"collectives: {notice}", file=sys.stderr, flush=True)
    if options.dry_run:
        print(describe(spec, options), flush=True)
        return 0
    _repair_inheritance()
    allow_descriptors(sum(host.ranks for host in spec.hosts) * options.nnodes, options.transport, bool(options.trace))
    if options.nnodes == 1:
        return _lead(Supervisor(options, spec, os.urandom(32).hex()))

    from .._head.nodes import follow, listen_as_head
    from .._head.token import find_token

    supervisor = Supervisor(options, spec, find_token(options))
    listener = listen_as_head(options)
    return _lead(supervisor, listener) if listener else follow(supervisor)


def _lead(supervisor: Supervisor, listener: socket.socket | None = None) -> int:
    """Run a job as its head, and return the exit status. Other nodes connect to `listener`."""
    options, spec = supervisor.options, supervisor.spec
    own = {Host(listed.label, listed.ranks): listed for listed in spec.hosts}
    nodes = [Host(f"node {index}", spec.hosts[0].ranks, is_node=True) for index in range(1, options.nnodes)]
    head = Head(supervisor, [*own, *nodes])
    if listener:
        from .._head.nodes import Reception

        Reception(head, listener)
    remote = {host: listed for host, listed in own.items() if listed.by_ssh}
    for host, agent in zip((host for host in own if host not in remote), supervisor.local_agents, strict=True):
        host.name = socket.gethostname()
        head.attach(host, agent)
    if not remote:
        return supervisor.run()

    from .._head.ssh import RemoteAgents

    with RemoteAgents(head, remote):
        return supervisor.run()


def _repair_inheritance() -> None:
    """Whoever started us may have closed standard streams, or blocked and ignored signals that we need."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
