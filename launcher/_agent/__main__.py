"""An agent as ssh starts it, with its connection on standard input and output."""

import os

from .agent import PREAMBLE, serve

if __name__ == "__main__":
    os.write(1, PREAMBLE)
    serve(os.dup(0), os.dup(1))
