"""Named groups, and the functional forms of the collectives."""

from . import comm_func as comm_func
from . import management as management
from .management import *  # noqa: F403
