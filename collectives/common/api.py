"""Graph mode for one function, and a way to wait for all that goes on in the background."""

from types import SimpleNamespace

from .._operators.cell import jit
from .._operators.communication.transfer import synchronize

_pynative_executor = SimpleNamespace(sync=synchronize)

__all__ = ["_pynative_executor", "jit"]
