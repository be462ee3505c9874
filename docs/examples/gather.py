"""Gathers one row from each rank, with a MindSpore-style operator: collectives run -n 4 gather.py"""

import numpy as np

import collectives
from collectives import Tensor, nn
from collectives.communication.management import get_group_size, get_rank, init
from collectives.ops.operations import comm_ops


class Gather(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gather = comm_ops.CollectiveGather(dest_rank=0)

    def construct(self, row):
        return self.gather(row)


init()
rank, size = get_rank(), get_group_size()
rows = Gather()(Tensor(np.full((1, 3), rank + 1, np.float32))).numpy()

if rank == 0:
    assert rows.tolist() == [[r + 1] * 3 for r in range(size)]
    print(f"Gathered a row from each of {size} ranks (transport: {collectives.init().transport}):")
    print(rows)
