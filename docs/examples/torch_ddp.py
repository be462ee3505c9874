"""Train a perceptron with DistributedDataParallel. With --uneven, the last rank runs out of batches early.

collectives run -n 3 docs/examples/torch_ddp.py [--uneven]
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

import collectives.integrations.torch  # noqa: F401

dist.init_process_group("collectives")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)
batches = torch.randn(200, 32, 8)
if "--uneven" in sys.argv and rank == size - 1:
    batches = batches[:-1]

model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x in batches:
    loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = nn.utils.parameters_to_vector(model.parameters()).detach()
everyones = torch.empty(size, len(weights))
dist.all_gather_single(everyones, weights)
assert everyones.eq(weights).all() and loss < 0.1
if rank == 0:
    print(f"loss {loss.item():.2f}, and all {size} ranks have the same weights")
dist.destroy_process_group()
