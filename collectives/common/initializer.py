"""Lazy initial values."""

from .._operators.parameter import initializer

__all__ = ["initializer"]
