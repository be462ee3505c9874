"""The last rank fails once, "before" or "after" init(). The second argument names a file to note that in."""

import os
import sys
import time
from pathlib import Path

import collectives

moment, failed = sys.argv[1], Path(sys.argv[2])
doomed = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1 and not failed.exists()
if doomed and moment == "before":
    time.sleep(5)  # for the others to leave their traces in torch's store
else:
    world = collectives.init()
    world.barrier()
if doomed:
    failed.touch()
    os._exit(3)
os.write(1, f"met {world.all_reduce(1)}\n".encode())
