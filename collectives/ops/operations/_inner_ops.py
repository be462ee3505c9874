"""Where older programs look for these three."""

from ..._operators.communication.collective import Reduce
from ..._operators.communication.point_to_point import Receive, Send

__all__ = ["Receive", "Reduce", "Send"]
