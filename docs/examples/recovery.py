"""Training that loses a rank, and still finishes from its last checkpoint.

    collectives run -n 4 --min-ranks 2 recovery.py model.npz       # the survivors go on
    collectives run -n 4 --max-restarts 1 recovery.py model.npz    # the whole job starts again

The last rank kills itself in step 50 of the first attempt. The checkpoint must be where every rank can read it, and is
removed at the end.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import collectives

STEPS, STEPS_PER_CHECKPOINT, FATAL_STEP = 100, 20, 50
ATTEMPT = int(os.environ.get("COLLECTIVES_ATTEMPT", 0))
CHECKPOINT = Path(sys.argv[1] if len(sys.argv) > 1 else "model.npz")

random = np.random.default_rng(0)
inputs = random.normal(size=(1200, 8))
targets = inputs @ random.normal(size=8) + random.normal(scale=0.1, size=1200)


def load():
    if not CHECKPOINT.exists():
        return 0, np.zeros(8)
    with np.load(CHECKPOINT) as saved:
        return int(saved["step"]), saved["weights"]


def save(step, weights):
    draft = CHECKPOINT.with_suffix(".draft.npz")
    np.savez(draft, step=step, weights=weights)
    draft.replace(CHECKPOINT)  # so that a death in the middle leaves the old one whole


def train(group, news):
    # Survivors may have stopped in different steps, so all start from what one of them reads.
    first, weights = group.broadcast_object(load() if group.rank == 0 else None)
    if group.rank == 0:
        print(f"{news} from step {first}")
    x, y = inputs[group.rank :: group.size], targets[group.rank :: group.size]
    for step in range(first, STEPS):
        if step % STEPS_PER_CHECKPOINT == 0 and group.rank == 0:
            save(step, weights)
        if step == FATAL_STEP and ATTEMPT == 0 and world.rank == world.size - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        weights = weights - 0.1 * group.all_reduce(x.T @ (x @ weights - y)) / len(inputs)
    return weights


world = group = collectives.init()
news = f"attempt {ATTEMPT}: {group.size} ranks start"
while True:
    try:
        weights = train(group, news)
        break
    except collectives.PeerLostError:
        group = group.shrink()
        news = f"going on with {group.size} ranks"

loss = np.mean((inputs @ weights - targets) ** 2)
assert loss < 0.011
if group.rank == 0:
    print(f"finished on {group.size} ranks with loss {loss:.6f}")
    CHECKPOINT.unlink()
