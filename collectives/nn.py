"""The base class of models."""

from ._operators.cell import Cell

__all__ = ["Cell"]
