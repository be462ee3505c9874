"""All primitives, `communication`, and a few functions that make and compare tensors."""

from .._operators.functions import arange as arange
from .._operators.functions import cat as cat
from .._operators.functions import equal as equal
from .._operators.functions import full as full
from .._operators.functions import ones as ones
from .._operators.functions import ones_like as ones_like
from .._operators.functions import zeros as zeros
from .._operators.functions import zeros_like as zeros_like
from . import communication as communication
from . import operations as operations
from .operations import *  # noqa: F403
