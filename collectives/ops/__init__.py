"""All primitives."""

from . import operations as operations
from .operations import *  # noqa: F403
