"""The base class of models."""

from typing import Any

from ._operators.cell import Cell

__all__ = ["Cell"]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"{__name__} has no {name}: it offers Cell, and no layers, losses or optimizers")
