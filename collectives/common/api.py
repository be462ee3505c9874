"""Graph mode for one function."""

from .._operators.cell import jit

__all__ = ["jit"]
