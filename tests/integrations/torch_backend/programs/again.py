"""Makes and destroys the default group several times. With a folder as its argument, it spawns its own ranks."""

import sys
import time

import torch
import torch.distributed as dist

import collectives.integrations.torch  # noqa: F401


def check(rank, size, group=None):
    dist.all_gather_single(ranks := torch.empty(size, dtype=torch.int64), torch.tensor(rank), group)
    assert ranks.tolist() == list(range(size))


def again(**place):
    for slow in (0, 1, 0):
        dist.init_process_group("collectives", **place)
        rank, size = dist.get_rank(), dist.get_world_size()
        check(rank, size)
        check(rank, size, dist.new_group())
        if rank == slow:
            time.sleep(0.3)  # the others are in the next init_process_group by now
        dist.destroy_process_group()
    return rank, size


def spawned(rank, folder):
    again(init_method="tcp://127.0.0.1:29511", rank=rank, world_size=2)
    again(init_method=f"file://{folder}/store", rank=1 - rank, world_size=2)

    dist.init_process_group("collectives", store=dist.HashStore(), rank=0, world_size=1)
    check(0, 1)
    dist.destroy_process_group()

    dist.init_process_group("gloo", f"file://{folder}/gloo", rank=rank, world_size=2)
    check(rank, 2, dist.new_group(backend="collectives"))
    print("done", rank, flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        torch.multiprocessing.spawn(spawned, (sys.argv[1],), nprocs=2)
    else:
        rank, size = again()
        method = "env://" if dist.is_torchelastic_launched() else "tcp://127.0.0.1:29512"
        dist.init_process_group("collectives", method, rank=size - 1 - rank, world_size=size)
        check(size - 1 - rank, size)
        print("done", rank, flush=True)
