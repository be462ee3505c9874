"""DistributedDataParallel training that loses a rank, and goes on with the others.

collectives run -n 3 --min-ranks 2 --as gloo docs/examples/torch_recovery.py

Rank 0 kills itself in step 50.
"""

import os
import signal

import torch
import torch.distributed as dist
from torch import nn

import collectives
from collectives.integrations.torch import shrink

STEPS, FATAL_STEP = 200, 50

dist.init_process_group("gloo")
first_rank = dist.get_rank()
torch.manual_seed(first_rank)
network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
step = torch.tensor(0)


def train():
    # Survivors may have stopped in different steps, so all take rank 0's. Wrapping gives them its weights.
    # An optimizer with a state, such as Adam, must be given rank 0's state too.
    dist.broadcast(step, 0)
    model = nn.parallel.DistributedDataParallel(network)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks train from step {step}")
    while step < STEPS:
        if step == FATAL_STEP and first_rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        x = torch.randn(32, 8)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
        optimizer.step()
        step.add_(1)


while True:
    try:
        train()
        break
    except collectives.PeerLostError:
        shrink()

x = torch.randn(1000, 8)
loss = nn.functional.mse_loss(network(x), x.sum(1, keepdim=True)).item()
assert loss < 0.1
if dist.get_rank() == 0:
    print(f"finished on {dist.get_world_size()} ranks with loss {loss:.2f}")
dist.destroy_process_group()
