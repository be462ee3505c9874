"""Clients without the job's secret, on the ports of a job that the test itself has started."""

import contextlib
import ipaddress
import json
import pickle
import random
import socket
import struct
import subprocess
import time

import psutil
import pytest
import zmq

from collectives import JobError, __version__
from collectives._control.job import Job
from collectives._control.protocol import keys
from collectives._control.protocol import messages as m
from collectives._control.protocol.sockets import PURPOSE
from collectives._control.rank.client import Client
from tests.jobs import started

HUGE = struct.pack(">Q", 1 << 40)
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(20, b"\0") + bytes(32)
CLAIM = m.FROM_RANK.encode(m.Hello(__version__, 0, 2, "elsewhere", 60.0, {}))
JUNK = [
    b"",
    random.Random(1).randbytes(4096),
    b"\xff" * 64,
    b"\xff" + HUGE + b"\x00",
    GREETING + b"\x06" + HUGE,
    b"\x01\x00" + bytes([len(CLAIM) + 1, 0]) + CLAIM,  # ZeroMQ's first protocol, which knew no security
]
# Rank 0 arrives only when told to, so that its rank is free and the other's data ports are open.
PROGRAM = """
    import os, resource, sys, collectives
    if os.environ["RANK"] == "0":
        print(os.environ["COLLECTIVES_JOB"])
        sys.stdin.readline()
    world = collectives.init()
    if world.rank == 0:
        print("met")
        sys.stdin.readline()
    assert world.all_reduce(world.rank + 1) == 3
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 300_000
"""


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def listeners(launcher):
    """The addresses on which the launcher and its ranks listen."""
    processes = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections("all")]
    network = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in network)
    return network | {e.laddr.replace("@", "\0", 1) for e in sockets if e.family == socket.AF_UNIX and e.laddr}


def pester(address, stack):
    for junk in JUNK:
        for hang_up in (False, True):
            outsider = stack.enter_context(
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if isinstance(address, str) else socket.socket()
            )
            outsider.settimeout(0 if isinstance(address, str) else 5)  # a doorbell takes only a few datagrams
            with contextlib.suppress(ConnectionError, BlockingIOError):
                outsider.connect(address)
                outsider.sendall(junk)
            if hang_up:
                outsider.close()


def speak_zmq(endpoint, stack, secret, *messages):
    outsider = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
    outsider.linger = 0
    if secret:
        keys.guard_client(outsider, secret, PURPOSE)
    outsider.connect(endpoint)
    for message in messages:
        with contextlib.suppress(zmq.Again):
            outsider.send(message, zmq.DONTWAIT)
    return outsider


def test_outsiders_on_every_port_change_nothing(program, transport, tmp_path):
    trap = pickle.dumps(Trap(tmp_path / "unpickled"))
    arguments = ("-n", 2, "--transport", transport, program(PROGRAM))
    with started(*arguments, stdin=subprocess.PIPE) as launcher, contextlib.ExitStack() as stack:
        job = Job(**json.loads(launcher.stdout.readline()))
        while sum(isinstance(address, tuple) for address in listeners(launcher)) < 2:
            time.sleep(0.05)
        assert all(job.secret not in " ".join(p.cmdline()) for p in psutil.Process(launcher.pid).children(True))
        for _ in ("before the meeting", "after it"):
            for address in listeners(launcher):
                pester(address, stack)
                for secret in (None, "that of another job") if isinstance(address, tuple) else ():
                    speak_zmq(f"tcp://{address.ip}:{address.port}", stack, secret, CLAIM, trap)
            # Even a holder of the secret gets no pickle loaded. The answer shows that the pickle has been read.
            outdated = m.FROM_RANK.encode(m.Hello("0", 0, 2, "", 1.0, {}))
            assert b"Refused" in speak_zmq(job.coordinator, stack, job.secret, trap, outdated).recv()
            print(file=launcher.stdin, flush=True)
            launcher.stdout.readline()
        assert (launcher.wait(30), launcher.stderr.read()) == (0, "")
    assert not (tmp_path / "unpickled").exists()


def test_a_rank_of_another_job_is_told_that_it_cannot_join(program):
    with started("-n", 2, program(PROGRAM), stdin=subprocess.PIPE) as launcher:
        job = Job(**json.loads(launcher.stdout.readline()))
        with pytest.raises(JobError, match="another secret"):
            Client(job._replace(secret="that of another job")).meet({})
        launcher.communicate("\n\n", 30)
    assert launcher.returncode == 0
