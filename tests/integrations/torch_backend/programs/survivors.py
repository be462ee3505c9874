"""Loses rank 0, with torch's store, and later the last rank. It keeps every old wrapper alive, and uses subgroups."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import collectives
from collectives.integrations.torch import shrink

dist.init_process_group(sys.argv[1])
module, wrappers = torch.nn.Linear(2, 1), []


def train(victim):
    rank, size = dist.get_rank(), dist.get_world_size()
    wrappers.append(DistributedDataParallel(module, bucket_cap_mb=1e-6))
    subgroup, last_two = dist.new_group(), dist.new_group([size - 2, size - 1])
    store = dist.distributed_c10d._get_default_store()
    store.set(f"from {rank}", str(size))
    assert store.get(f"from {(rank + 1) % size}") == str(size).encode()
    for step in range(5):
        dist.barrier(subgroup)
        if step == 3 and rank == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 3 and victim == 0 and rank == size - 1:
            dist.barrier(last_two)  # waits for a survivor, which goes to shrink() instead
        module.zero_grad()
        wrappers[-1](torch.full((2,), float(rank))).backward()
        torch.testing.assert_close(module.weight.grad, torch.full((1, 2), (size - 1) / 2))


for victim in (0, 2):
    try:
        train(victim)
        sys.exit("nobody missed the victim")
    except collectives.PeerLostError:
        assert shrink() is dist.group.WORLD
train(None)
print(f"rank {os.environ['RANK']} is {dist.get_rank()} of {dist.get_world_size()} on {dist.get_backend()}")
dist.destroy_process_group()
