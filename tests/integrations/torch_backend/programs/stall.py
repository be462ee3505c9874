"""Rank 0 waits for a future, inside torch, for a call that rank 1 makes only once the file `argv[1]` exists."""

import os
import sys
import time

import torch
import torch.distributed as dist

import collectives.integrations.torch  # noqa: F401

dist.init_process_group("collectives")
while dist.get_rank() == 1 and not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
future = dist.all_reduce(torch.ones(3), async_op=True).get_future()  # the call
torch.futures.wait_all([future])  # the wait
