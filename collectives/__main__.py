"""`python -m collectives` is the command `collectives`."""

import os
import sys

if __name__ == "__main__":
    # With -P, a launcher.py in the user's folder cannot stand in for ours, as it would in an import.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "launcher", *sys.argv[1:]])
