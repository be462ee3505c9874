"""The types that the stubs in this folder share.

A call returns a tensor if `x` is one, `out` if that is passed, and otherwise a new ndarray. With `async_op=True` it
returns a `Request` for that. A call's last overload serves flags that are known only at run time.
"""

from typing import Any, Protocol, TypeAlias

from typing_extensions import TypeVar

from ..._engine.interface import Array

class Tensor(Protocol):
    """A torch tensor, told from an ndarray without importing torch."""

    def is_contiguous(self) -> bool: ...
    def data_ptr(self) -> int: ...

TensorT = TypeVar("TensorT", bound=Tensor)
Out = TypeVar("Out", bound=Array | Tensor, default=Array)

# For a result that is None on some ranks. A checker cannot see that `if world.rank == root` rules None out, so a plain
# `| None` would make it reject correct programs.
MaybeNone: TypeAlias = Any
