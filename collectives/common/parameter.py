"""Parameters."""

from .._operators.parameter import Parameter

__all__ = ["Parameter"]
