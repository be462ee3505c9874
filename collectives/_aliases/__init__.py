"""`--as NAME`: lets a program that was written for another library run on this one.

The launcher puts the folder `startup` first on PYTHONPATH, and the names in a variable. Every Python process under the
job then calls `install()` of each name's module as it starts. That only adds an import hook, and must load no more.
"""

import os
from importlib import import_module

from .._control.aliases import active

NAMES = ("mindspore", "mpi4py", "gloo")
STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


def install() -> None:
    for name in active():
        import_module(f".{name}", __name__).install()
