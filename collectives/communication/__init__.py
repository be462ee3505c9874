"""Named groups, and the collectives as functions. `group` is a group's name, by default the world."""

from . import comm_func as comm_func
from . import management as management
from .management import *  # noqa: F403
