"""torch's own layers on top of the backend, against one process that trains on the whole batch."""

import os
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import collectives

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BATCHES = torch.randn(4, SIZE, 5, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
MINE, WHOLE = BATCHES[:, RANK], BATCHES.flatten(1, 2)


class Network(nn.Module):
    def __init__(self, seed=0, spare=False):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
        self.spare = nn.Linear(2, 2) if spare else None
        self.double()

    def forward(self, x):
        return self.layers(x)


def train(model, batches, accumulate=1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for number, batch in enumerate(batches, 1):
        with getattr(model, "no_sync", nullcontext)() if number % accumulate else nullcontext():
            (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        if number % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
    return list(model.parameters())


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("option", [None, "find_unused_parameters", "gradient_as_bucket_view"])
def test_ddp_gives_the_weights_of_one_process(option, accumulate):
    spare = option == "find_unused_parameters"
    model = DistributedDataParallel(Network(RANK, spare), bucket_cap_mb=0.001, **{option: True} if option else {})
    torch.testing.assert_close(train(model, MINE, accumulate), train(Network(0, spare), WHOLE, accumulate))


def test_ddp_with_a_static_graph():
    model = DistributedDataParallel(Network(RANK), static_graph=True)
    torch.testing.assert_close(train(model, MINE), train(Network(), WHOLE))


def test_ddp_with_sparse_gradients():
    def weights(rows, wrap):
        torch.manual_seed(0)
        table = nn.Embedding(10, 4, sparse=True)
        model, optimizer = wrap(nn.Sequential(table, nn.Linear(4, 1))), torch.optim.SGD(table.parameters(), lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            model(rows + step).square().mean().backward()
            optimizer.step()
        assert table.weight.grad.is_sparse
        return table.weight

    rows = torch.tensor([[rank, 3] for rank in range(SIZE)])
    torch.testing.assert_close(weights(rows[RANK], DistributedDataParallel), weights(rows, lambda model: model))


def own_hook(_, bucket):
    return dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, async_op=True).get_future().then(lambda f: f.value()[0])


@pytest.mark.parametrize("hook", [default_hooks.allreduce_hook, own_hook])
def test_ddp_with_a_hook(hook):
    model = DistributedDataParallel(Network(RANK), bucket_cap_mb=0.001)
    model.register_comm_hook(None, hook)
    torch.testing.assert_close(train(model, MINE), train(Network(), WHOLE))


def test_a_hook_whose_callbacks_make_collectives():
    def weights(group):
        model = DistributedDataParallel(Network(RANK), process_group=group)
        model.register_comm_hook(powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
        return train(model, MINE)

    torch.testing.assert_close(weights(None), weights(dist.new_group(backend="gloo")))


@pytest.mark.parametrize("divide_by_initial_world_size", [True, False])
def test_join_serves_uneven_inputs(divide_by_initial_world_size):
    def weights(group):
        model = DistributedDataParallel(Network(RANK), process_group=group)
        with model.join(divide_by_initial_world_size):
            return train(model, MINE[: 2 + RANK])

    torch.testing.assert_close(weights(None), weights(dist.new_group(backend="gloo")))


def test_zero_redundancy_optimizer():
    model, alone = DistributedDataParallel(Network(RANK)), Network()
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    expected = train(alone, WHOLE, optimizer=torch.optim.Adam(alone.parameters(), lr=0.01))
    torch.testing.assert_close(train(model, MINE, optimizer=optimizer), expected)
    optimizer.consolidate_state_dict()
    assert RANK or len(optimizer.state_dict()["state"]) == len(expected)


def test_dtensor_redistribution():
    mesh, whole = init_device_mesh("cpu", (SIZE,)), torch.arange(35.0).reshape(7, 5)
    tensor = distribute_tensor(whole + RANK, mesh, [Shard(0)])
    for placement in (Shard(1), Replicate(), Shard(0)):
        tensor = tensor.redistribute(mesh, [placement])
        torch.testing.assert_close(tensor.full_tensor(), whole)
    for placement in (Shard(0), Replicate()):
        summed = DTensor.from_local(whole, mesh, [Partial()]).redistribute(mesh, [placement])
        torch.testing.assert_close(summed.full_tensor(), whole * SIZE)


def test_a_mesh_of_two_axes():
    mesh, whole = init_device_mesh("cpu", (1, SIZE), mesh_dim_names=("rows", "columns")), torch.eye(6)
    assert [dist.get_backend(group) for group in mesh.get_all_groups()] == ["collectives"] * 2
    torch.testing.assert_close(distribute_tensor(whole, mesh, [Shard(0), Shard(1)]).full_tensor(), whole)


def test_fully_sharded_data_parallel():
    model = fully_shard(Network(), mesh=init_device_mesh("cpu", (SIZE,)))
    torch.testing.assert_close([weight.full_tensor() for weight in train(model, MINE)], train(Network(), WHOLE))


def test_an_error_in_backward_keeps_its_type_and_names_the_line():
    group = dist.new_group()
    model = DistributedDataParallel(Network(), process_group=group)
    with pytest.raises(collectives.MismatchError, match=r"training\.py:\d+ +all_reduce"):
        train(model, MINE[: 3 if RANK else 4])
        dist.barrier(group)


def test_a_deadlock_in_backward_is_proved():
    model = DistributedDataParallel(Network(), process_group=dist.new_group())
    other = dist.new_group()
    with pytest.raises(collectives.DeadlockError, match=r"training\.py:\d+ +all_reduce"):
        train(model, MINE[: 3 if RANK else 4])
        dist.barrier(other)
