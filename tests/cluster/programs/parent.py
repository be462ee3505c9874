"""Every rank starts a child that calls init() too."""

import os
import subprocess
import sys

import collectives

world = collectives.init()
source = "import collectives; collectives.init()"
child = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, close_fds=False)
assert "A child cannot take its parent's place" in child.stderr, child.stderr
os.write(1, f"met {world.all_reduce(1)}\n".encode())
