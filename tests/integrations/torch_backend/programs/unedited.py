"""Knows nothing of collectives. Asks for gloo in every way, in ranks that it spawns itself, and says what it got."""

import sys

import torch
import torch.distributed as dist


def spawned(rank, folder):
    for number, backend in enumerate(["gloo", "cpu:gloo", None]):
        dist.init_process_group(backend, f"file://{folder}/{number}", rank=rank, world_size=2)
        dist.all_reduce(total := torch.ones(1))
        assert total == 2
        if rank == 0:
            print(type(dist.group.WORLD).__module__.partition(".")[0], dist.get_backend(), dist.get_backend_config())
        dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(spawned, (sys.argv[1],), nprocs=2)
