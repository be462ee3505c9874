"""MPICH and Open MPI, for tests and comparisons. Each is installed on first use, in an environment of its own."""

import fcntl
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[2] / ".peers"
NAMES = ("mpich", "openmpi")


class Peer(NamedTuple):
    mpiexec: Path
    python: Path  # has mpi4py and numpy


def peer(name):
    """The MPI whose package on PyPI is `name`, one of NAMES."""
    environment = FOLDER / name
    python, finished = environment / "bin/python", environment / "installed"
    FOLDER.mkdir(exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Installing {name} in {environment}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", name, "mpi4py", "numpy"], check=True)
            finished.touch()
    return Peer(environment / "bin/mpiexec", python)


if __name__ == "__main__":
    for name in NAMES:
        print(*peer(name))
