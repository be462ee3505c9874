"""The text of every error and warning about ranks: who, in which call, at which line, and what to do."""

from .failures import coordinator_lost, failure, lost_before_meeting, never_arrived, slow_to_shrink, too_few, unaided
from .mismatches import mismatch, unnoticed
from .waits import deadlock, slow_to_arrive, stacks, stall

__all__ = [
    "coordinator_lost",
    "deadlock",
    "failure",
    "lost_before_meeting",
    "mismatch",
    "never_arrived",
    "slow_to_arrive",
    "slow_to_shrink",
    "stacks",
    "stall",
    "too_few",
    "unaided",
    "unnoticed",
]
