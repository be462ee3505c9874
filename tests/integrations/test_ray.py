import sys

import pytest

PROGRAM = """
import functools, os, time, traceback
import numpy as np, pytest, ray
import collectives
from collectives.integrations.ray import run

ray.init(address="local", num_cpus=4, include_dashboard=False)

def data(rank):
    return np.random.default_rng(rank).random(100_000, "f4")

def work(world, scale, *, op):
    assert collectives.init() is world
    return world.rank, world.all_reduce(data(world.rank) * scale, op)

for size in 4, 5:  # the second has more ranks than there are CPUs
    ranks, sums = zip(*run(work, size, 3, op="sum"))
    expected = functools.reduce(np.add, [data(rank) * 3 for rank in range(size)])
    assert ranks == tuple(range(size)) and all(np.array_equal(result, expected) for result in sums)

class Mine(Exception):
    pass

def fail(world):
    if world.rank == 1:
        raise Mine("no")
    time.sleep(600) if world.rank else world.barrier()

with pytest.raises(Mine) as caught:
    run(fail, 3)
assert 'raise Mine("no")' in "".join(traceback.format_exception(caught.value))

for kind, message, mistake in [
    (collectives.MismatchError, "rank 1 disagrees", lambda world: world.all_reduce(np.ones(world.rank))),
    (collectives.MismatchError, "disagree", lambda world: world.gather(1, root=1 - world.rank)),
    (collectives.DeadlockError, "wait for each other", lambda world: world.recv()),
    (collectives.PeerLostError, "rank 1 has exited", lambda world: world.rank or world.barrier()),
    (collectives.PeerLostError, "rank 1 died", lambda world: os._exit(3) if world.rank else world.barrier()),
]:
    with pytest.raises(kind, match=message):
        run(mistake, 2)
print("all as expected")
"""


@pytest.mark.cluster
def test_functions_run_in_actors(hosts, program):
    # Ray looks for a cloud and for its own public address, unless it finds this file and these variables.
    (hosts.folder / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}
    variables |= {"HOME": hosts.folder, "RAY_TMPDIR": hosts.folder}
    done = hosts.succeed("h0", sys.executable, program(PROGRAM), env=variables, timeout=110)
    assert "all as expected" in done.stdout
