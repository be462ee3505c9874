"""Heat spreads over a square plate with cold edges. Each rank holds a tile, and trades its rim with its neighbours.

collectives run -n 4 heat.py
"""

import math

import numpy as np

import collectives

SIDE, STEPS, RATE = 101, 200, 0.2


def initial_plate():
    plate = np.zeros((SIDE, SIDE))
    plate[20:60, 30:90] = 100.0
    return plate


def diffuse(padded):
    """One step of the cells within a border."""
    inner = padded[1:-1, 1:-1]
    inner += RATE * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * inner)


def trade_rims(world, grid, padded):
    """Past an edge of the grid there is no peer, so that border stays cold."""
    for axis, lines in enumerate([padded, padded.T]):
        before, after = grid.shift(axis)
        world.sendrecv(lines[-2], dest=after, source=before, out=lines[0])
        world.sendrecv(lines[1], dest=before, source=after, out=lines[-1])


world = collectives.init()
rows = max(n for n in range(1, math.isqrt(world.size) + 1) if world.size % n == 0)
grid = world.grid((rows, world.size // rows))
row, column = grid.coords

# Rank 0 deals bands down the first column of ranks, and each of those deals tiles along its row.
band = grid.along(0).scatter(initial_plate() if row == 0 else None, uneven=True) if column == 0 else None
padded = np.pad(grid.along(1).scatter(band, axis=1, uneven=True), 1)

for _ in range(STEPS):
    trade_rims(world, grid, padded)
    diffuse(padded)

tile = padded[1:-1, 1:-1]
heat = world.fsum(tile)
band = grid.along(1).gather(tile, axis=1, uneven=True)
plate = grid.along(0).gather(band, uneven=True) if column == 0 else None

if world.rank == 0:
    alone = np.pad(initial_plate(), 1)
    for _ in range(STEPS):
        diffuse(alone)
    assert np.array_equal(plate, alone[1:-1, 1:-1])
    print(f"A grid of {grid.shape} ranks gives the bits of one process. The heat that is left: {heat!r}")
