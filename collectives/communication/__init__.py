"""Named groups, and the collectives as functions."""

from . import comm_func as comm_func
from . import management as management
from .management import *  # noqa: F403
