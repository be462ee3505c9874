"""One rank of a comparison. Arguments: a name in LIBRARIES, the cells as JSON, and the seconds for each.

It also runs in the MPIs' own environments, so it imports each library only on use.
"""

import json
import sys
from functools import partial

import numpy as np

from collectives._bench.timing import Collectives, dtype_named, input_length, measure, median_of_batches, time_batch

DDP_STEP = "DDP step"


class Mpi:
    in_place = False

    def __init__(self):
        from mpi4py import MPI

        self.world, self.max = MPI.COMM_WORLD, MPI.MAX
        self.rank, self.size, self.barrier = self.world.rank, self.world.size, self.world.Barrier

    def bind(self, call, x, out):
        """Lambdas with bound methods, as for our own library."""
        world, after, before = self.world, (self.rank + 1) % self.size, (self.rank - 1) % self.size
        if call == "sendrecv":
            return lambda: world.Sendrecv(x, after, 0, out, before)
        method = getattr(world, MPI_NAMES[call])
        if call == "broadcast":
            buffer = out if self.rank else x
            return lambda: method(buffer)
        target = None if call in ("gather", "reduce") and self.rank else out
        return lambda: method(x, target)

    def largest(self, value):
        return self.world.allreduce(value, self.max)


MPI_NAMES = {
    "all_reduce": "Allreduce",
    "all_gather": "Allgather",
    "reduce_scatter": "Reduce_scatter_block",
    "broadcast": "Bcast",
    "reduce": "Reduce",
    "gather": "Gather",
    "scatter": "Scatter",
    "all_to_all": "Alltoall",
}


class Torch:
    """Only all_reduce, and a step of training."""

    in_place = True

    def __init__(self, backend):
        import torch

        import collectives.integrations.torch  # noqa: F401

        self.torch, self.dist = torch, torch.distributed
        self.dist.init_process_group(backend)
        self.rank, self.size, self.barrier = self.dist.get_rank(), self.dist.get_world_size(), self.dist.barrier

    def bind(self, call, x, out):
        assert call == "all_reduce"
        return partial(self.dist.all_reduce, self.torch.from_numpy(out))

    def largest(self, value):
        self.dist.all_reduce(tensor := self.torch.tensor(value, dtype=self.torch.float64), self.dist.ReduceOp.MAX)
        return tensor.item()

    def measure_ddp_step(self, seconds):
        """A perceptron with 1.06 million parameters, and 16 samples for each rank."""
        torch, nn = self.torch, self.torch.nn
        torch.manual_seed(self.rank)
        layers = nn.Sequential(nn.Linear(512, 768), nn.ReLU(), nn.Linear(768, 860), nn.ReLU(), nn.Linear(860, 10))
        model = nn.parallel.DistributedDataParallel(layers)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        x, labels = torch.randn(16, 512), torch.randint(10, (16,))

        def step():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()

        took = median_of_batches(partial(time_batch, self, step), seconds)
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        self.dist.broadcast(roots := weights.clone(), 0)
        assert np.array_equal(weights, roots), "the ranks' weights differ"
        return took


LIBRARIES = {
    "collectives": Collectives,
    "mpi": Mpi,
    "torch on gloo": partial(Torch, "gloo"),
    "torch on collectives": partial(Torch, "collectives"),
}


def report(library, figures):
    if library.rank == 0:
        print("figures:", json.dumps(figures), flush=True)


def time_cell(library, call, nbytes, dtype, seconds):
    if call == DDP_STEP:
        return library.measure_ddp_step(25 * seconds)  # a step takes milliseconds
    dtype = dtype_named(dtype)
    return measure(library, call, input_length(call, nbytes, dtype, library.size), dtype, seconds)


if __name__ == "__main__":
    library = LIBRARIES[sys.argv[1]]()
    # The kernel takes a while to spread new ranks evenly over the cores.
    median_of_batches(partial(time_batch, library, library.barrier), 0.3)
    report(library, [time_cell(library, *cell, float(sys.argv[3])) for cell in json.loads(sys.argv[2])])
    if isinstance(library, Torch):
        library.dist.destroy_process_group()
