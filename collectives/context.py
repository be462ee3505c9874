"""The mode, and other settings of the process."""

from ._operators.basics.context import (
    GRAPH_MODE,
    PYNATIVE_MODE,
    ParallelMode,
    get_context,
    set_auto_parallel_context,
    set_context,
    set_device,
    set_ps_context,
)

__all__ = [
    "GRAPH_MODE",
    "PYNATIVE_MODE",
    "ParallelMode",
    "get_context",
    "set_auto_parallel_context",
    "set_context",
    "set_device",
    "set_ps_context",
]
