"""The names that `--as` was given. The launcher passes them to every process of the job, in a variable."""

import os

VARIABLE = "_COLLECTIVES_AS"


def active() -> list[str]:
    return os.environ.get(VARIABLE, "").split()
