"""Where older programs look for these three."""

from ..._operators.collective import Reduce
from ..._operators.pairwise import Receive, Send

__all__ = ["Receive", "Reduce", "Send"]
