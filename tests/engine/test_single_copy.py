"""Large copies on one host are read straight from the sender's memory, if the kernel allows that."""

import ctypes
import errno
import mmap
import os
import platform
import struct
from contextlib import contextmanager

import numpy as np
import pytest

from collectives._core.entry.requests import state_of
from tests.support import sweeps
from tests.support.crew import Crew
from tests.support.helpers import LARGE, freeze, is_large, large, neighbours, until, while_frozen

LIBC, ZERO = ctypes.CDLL(None), ctypes.c_ulong(0)
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 22, 38
PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}


@contextmanager
def oversubscribed_crew():
    """On one core, every span of some megabytes is offered."""
    crew, cores = Crew(3, "auto"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        crew.run(start)
    finally:
        os.sched_setaffinity(0, cores)
    yield crew
    crew.dismiss()


@pytest.fixture(scope="module")
def group():
    with oversubscribed_crew() as crew:
        yield crew


def start(group):
    """The ranks take their affinity from us as they start."""


def forbid_reading_peers():
    """With a seccomp filter, as a container may. Unlike permissions, that also binds root."""
    load_number, skip_unless_equal, answer = 0x20, 0x15, 0x06
    rules = [
        (load_number, 0, 0, 0),
        (skip_unless_equal, 0, 1, PROCESS_VM_READV[platform.machine()]),
        (answer, 0, 0, 0x00050000 | errno.EPERM),
        (answer, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    assert LIBC.prctl(PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), ZERO, ZERO, ZERO) == 0
    assert LIBC.prctl(PR_SET_SECCOMP, ctypes.c_ulong(2), program, ZERO, ZERO) == 0
    assert LIBC.process_vm_readv(0, None, ZERO, None, ZERO, ZERO) == -1  # with nothing to read, it would give 0


def on_whole_pages(values):
    """Some distances between the two arrays never get a single copy."""
    array = np.frombuffer(mmap.mmap(-1, LARGE), np.int32)
    array[:] = values
    return array


def process_of_rank_0(group):
    """Afterwards rank 1 is out of the library, or it would take in a message as soon as it began."""
    pid = group.broadcast_object(os.getpid())
    if group.rank == 1:
        group.send(0, 0)
    elif group.rank == 0:
        group.recv(1)
    return pid


def test_every_move_gives_the_bits_of_the_model(group):
    left, right = neighbours(group)
    nbytes = 2**25 + 2**21 + 4  # more than one single copy takes
    assert is_large(group.sendrecv(large(group.rank, nbytes), right, left), left, nbytes)
    sweeps.run_large_moves(group)


@pytest.mark.cluster
def test_a_rank_that_may_not_read_its_peers_gets_copies():
    with oversubscribed_crew() as crew:
        crew.run(move_with_one_rank_forbidden)


def move_with_one_rank_forbidden(group):
    if group.rank == 1:
        forbid_reading_peers()
    left, right = neighbours(group)
    for step in range(2):
        x, out = on_whole_pages(large(step + group.rank)), on_whole_pages(0)
        assert is_large(group.sendrecv(x, right, left, out=out), step + left)
        assert is_large(group.broadcast(x, out=out), step)


@pytest.mark.parametrize("interrupted", ["nobody", "the sender", "the receiver"])
def test_a_message_that_was_copied_directly_stays_whole(group, interrupted):
    """`_cancel` is what Ctrl-C does to a blocking call. The caller may then do as it likes with its array."""
    sender = process_of_rank_0(group)
    if group.rank == 0:
        request = group.isend(x := on_whole_pages(large(0)), 1)
        freeze()
        state_of(request).detach() if interrupted == "the sender" else request.wait()
        x[:] = -1
    elif group.rank == 1:
        with while_frozen(sender):
            request = group.irecv(0, out=(out := on_whole_pages(0)))
            until(lambda: not request.done() and out[-1] == large(0)[-1])
            if interrupted == "the receiver":
                state_of(request).detach()
                out[:] = -1
        assert is_large(group.recv(0) if interrupted == "the receiver" else request.wait(), 0)


def test_what_is_copied_directly_after_the_sender_has_left_its_call_is_not_used(group):
    sender = process_of_rank_0(group)
    if group.rank == 0:
        state_of(group.isend(x := on_whole_pages(large(0)), 1)).detach()
        x[:] = -1
        freeze()
    elif group.rank == 1:
        with while_frozen(sender):
            request = group.irecv(0, out=(out := on_whole_pages(0)))
            until(lambda: not request.done() and out[-1] == -1)
        assert is_large(request.wait(), 0)


def test_two_groups_offer_over_one_channel(group):
    groups = [group.subgroup(range(3)) for _ in range(2)]
    order = groups[:: -1 if group.rank == 1 else 1]
    requests = {each: each.broadcast(large(groups.index(each)), async_op=True) for each in order}
    for index, each in enumerate(groups):
        assert is_large(requests[each].wait(), index)
        each.close()
