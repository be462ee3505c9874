"""A kernel that answers otherwise than Linux does."""

import sys

import pytest

from tests.jobs import succeed
from tests.native.builds import run

pytestmark = pytest.mark.cluster

NAMES_THE_CALLER_AS_ITS_PEER = """
    #define _GNU_SOURCE
    #include <sys/socket.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    int getsockopt(int socket, int level, int option, void *value, socklen_t *size)
    {
        int result = syscall(SYS_getsockopt, socket, level, option, value, size);
        if (!result && level == SOL_SOCKET && option == SO_PEERCRED)
            ((struct ucred *)value)->pid = getpid();
        return result;
    }
"""


def test_nothing_is_pulled_from_the_wrong_process(program, tmp_path):
    """Without random addresses, the wrong process has an array just where the right one has."""
    source = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # on one core, large arrays are always offered
        import mmap, numpy as np, collectives

        world = collectives.init()
        x, out = (np.frombuffer(mmap.mmap(-1, 2**26), np.int32) for _ in range(2))
        x[:] = world.rank
        left, right = (world.rank - 1) % 3, (world.rank + 1) % 3
        assert (world.sendrecv(x, right, left, out=out) == left).all()
    """
    shim = tmp_path / "shim.so"
    run("gcc", "-shared", "-fPIC", program(NAMES_THE_CALLER_AS_ITS_PEER, "shim.c"), "-o", shim)
    succeed("-n", 3, "setarch", "-R", sys.executable, program(source), env={"LD_PRELOAD": shim})
