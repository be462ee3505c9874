"""Blurs an image that is cut into tiles, one for each rank: collectives run -n 4 stencil.py

Each step needs a border of one pixel from up to eight neighbours, which NeighborExchangeV2 fetches.
"""

import math

import numpy as np

from collectives import GRAPH_MODE, Tensor, nn, ops, set_context
from collectives.communication import get_group_size, get_rank, init

TILE, STEPS = 32, 20
CLOCKWISE_FROM_TOP = [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]


def blur(padded):
    """The mean of each 3 by 3 window. Works on a Tensor and on a numpy array."""
    height, width = padded.shape[-2] - 2, padded.shape[-1] - 2
    return sum(padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)) / 9


class Step(nn.Cell):
    def __init__(self, neighbours):
        super().__init__()
        self.halo = ops.NeighborExchangeV2(neighbours, [1, 1, 1, 1], neighbours, [1, 1, 1, 1], "NCHW")

    def construct(self, tile):
        return blur(self.halo(tile))


init()
set_context(mode=GRAPH_MODE)
size = get_group_size()
rows = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
columns = size // rows
row, column = divmod(get_rank(), columns)
mine = np.s_[..., row * TILE : (row + 1) * TILE, column * TILE : (column + 1) * TILE]

# The image wraps around at its edges, so every tile has all eight neighbours.
step = Step([(row + down) % rows * columns + (column + across) % columns for down, across in CLOCKWISE_FROM_TOP])
image = np.random.default_rng(0).random((1, 1, rows * TILE, columns * TILE))
tile = Tensor(image[mine])
for _ in range(STEPS):
    tile = step(tile)

for _ in range(STEPS):
    image = blur(np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="wrap"))
agreeing = ops.AllReduce()(Tensor(int(np.array_equal(tile, image[mine])))).item()
assert agreeing == size
if get_rank() == 0:
    print(f"After {STEPS} steps on {rows} by {columns} tiles, all pixels equal those of one process.")
