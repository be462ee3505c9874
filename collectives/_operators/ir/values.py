"""What a tensor holds: an array, or a stand-in for one that is not here."""

from collections.abc import Callable
from typing import TypeAlias

from ..._core.sites import call_site
from ..basics.dtypes import Array, DType, Shape
from .nodes import Label


class Absent:
    """Stands in for an array that is not made yet, has not arrived, is traced, or is on another process."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def fetch(self) -> Array:
        """Return the array, or raise an error that says why it is not available."""
        raise NotImplementedError


Data: TypeAlias = Array | Absent


class Deferred(Absent):
    """The result of a transfer that is under way. Fetching it waits for the transfer."""

    def __init__(self, shape: Shape, dtype: DType, make: Callable[[], Array]) -> None:
        self.shape, self.dtype, self._make = shape, dtype, make

    def fetch(self) -> Array:
        return self._make()


class Remote(Absent):
    """A value of a split graph that another process holds."""

    def __init__(self, shape: Shape, dtype: DType, holder: Label, what: str) -> None:
        super().__init__(shape, dtype)
        self.holder, self._what = holder, what

    def fetch(self) -> Array:
        raise RuntimeError(
            f"this tensor, read at {call_site()}, is a placeholder for {self._what}. "
            f"The value is held by {self.holder.role} rank {self.holder.rank}: read it on that process."
        )

    def __str__(self) -> str:
        return f"<held by {self.holder}>"
