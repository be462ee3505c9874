"""A full host, for a user who is not root and has the usual limits on open files."""

import ctypes
import os
import resource

import pytest

from tests.jobs import succeed
from tests.suites import in_soak

pytestmark = pytest.mark.cluster

PROGRAM = """
    import os, numpy as np, collectives
    world = collectives.init()
    rank, size, everyone = world.rank, world.size, np.arange(world.size)
    assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
    for length in (1, 2048):
        assert (world.all_reduce(np.full(length * size, rank)) == everyone.sum()).all()
        assert (world.all_gather(np.full((1, length), rank)) == everyone[:, None]).all()
        arrived = world.all_to_all((1000 * rank + everyone).repeat(length))
        assert (arrived == (1000 * everyone + rank).repeat(length)).all()
    with world.split(rank % 3, -rank) as third:
        assert third.ranks == tuple(everyone[rank % 3 :: 3][::-1])
    (mapping,) = [line.split()[0] for line in open("/proc/self/maps") if "memfd:collectives" in line]
    start, end = (int(address, 16) for address in mapping.split("-"))
    assert end - start <= size * 8 * 2**20 and len(os.listdir("/proc/self/fd")) < 40
    if rank == 0:
        print("done")
"""


def drop_privileges():
    """The limits bind whoever lacks root's capabilities. The user id stays, since the Python may lie in root's home."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))
    pr_set_securebits, no_root_for_ever = 28, ctypes.c_ulong(0b11)
    if os.getuid() == 0:
        assert ctypes.CDLL(None).prctl(pr_set_securebits, no_root_for_ever, *[ctypes.c_ulong(0)] * 3) == 0


@pytest.mark.timeout(400)
@pytest.mark.parametrize("ranks", [96, in_soak(256)])
def test_a_large_job_runs_in_shared_memory(program, ranks):
    assert succeed("-n", ranks, program(PROGRAM), preexec_fn=drop_privileges, timeout=350).stdout == "done\n"
