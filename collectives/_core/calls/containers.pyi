"""The types of containers.py, as editors and type checkers see them. See types.pyi."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from ..._engine.interface import Array
from ..arguments import Op
from ..entry.requests import Request
from ..membership import GroupBase
from .types import MaybeNone, Out, TensorT

class Group(GroupBase):
    @overload
    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: Literal[False] = False) -> Any: ...
    @overload
    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: Literal[True]) -> Request[Any]: ...
    @overload
    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: bool) -> Any: ...
    @overload
    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: Literal[False] = False) -> Any: ...
    @overload
    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: Literal[True]) -> Request[Any]: ...
    @overload
    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: bool) -> Any: ...
    @overload
    def gather_v(
        self, x: TensorT, root: int = 0, *, out: Sequence[TensorT] | None = None, async_op: Literal[False] = False
    ) -> list[TensorT] | MaybeNone: ...
    @overload
    def gather_v(
        self, x: object, root: int = 0, *, out: Sequence[Out] | None = None, async_op: Literal[False] = False
    ) -> list[Out] | MaybeNone: ...
    @overload
    def gather_v(
        self, x: TensorT, root: int = 0, *, out: Sequence[TensorT] | None = None, async_op: Literal[True]
    ) -> Request[list[TensorT] | MaybeNone]: ...
    @overload
    def gather_v(
        self, x: object, root: int = 0, *, out: Sequence[Out] | None = None, async_op: Literal[True]
    ) -> Request[list[Out] | MaybeNone]: ...
    @overload
    def gather_v(self, x: object, root: int = 0, *, out: Sequence[Out] | None = None, async_op: bool) -> Any: ...
    @overload
    def all_gather_v(
        self, x: TensorT, *, out: Sequence[TensorT] | None = None, async_op: Literal[False] = False
    ) -> list[TensorT]: ...
    @overload
    def all_gather_v(
        self, x: object, *, out: Sequence[Out] | None = None, async_op: Literal[False] = False
    ) -> list[Out]: ...
    @overload
    def all_gather_v(
        self, x: TensorT, *, out: Sequence[TensorT] | None = None, async_op: Literal[True]
    ) -> Request[list[TensorT]]: ...
    @overload
    def all_gather_v(
        self, x: object, *, out: Sequence[Out] | None = None, async_op: Literal[True]
    ) -> Request[list[Out]]: ...
    @overload
    def all_gather_v(self, x: object, *, out: Sequence[Out] | None = None, async_op: bool) -> Any: ...
    @overload
    def scatter_v(
        self, xs: Sequence[TensorT], root: int = 0, *, out: TensorT | None = None, async_op: Literal[False] = False
    ) -> TensorT: ...
    @overload
    def scatter_v(
        self,
        xs: Sequence[object] | Array | None,
        root: int = 0,
        *,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def scatter_v(
        self, xs: Sequence[TensorT], root: int = 0, *, out: TensorT | None = None, async_op: Literal[True]
    ) -> Request[TensorT]: ...
    @overload
    def scatter_v(
        self, xs: Sequence[object] | Array | None, root: int = 0, *, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out]: ...
    @overload
    def scatter_v(
        self, xs: Sequence[object] | Array | None, root: int = 0, *, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def all_to_all_v(
        self, xs: Sequence[TensorT], *, out: Sequence[TensorT] | None = None, async_op: Literal[False] = False
    ) -> list[TensorT]: ...
    @overload
    def all_to_all_v(
        self, xs: Sequence[object] | Array, *, out: Sequence[Out] | None = None, async_op: Literal[False] = False
    ) -> list[Out]: ...
    @overload
    def all_to_all_v(
        self, xs: Sequence[TensorT], *, out: Sequence[TensorT] | None = None, async_op: Literal[True]
    ) -> Request[list[TensorT]]: ...
    @overload
    def all_to_all_v(
        self, xs: Sequence[object] | Array, *, out: Sequence[Out] | None = None, async_op: Literal[True]
    ) -> Request[list[Out]]: ...
    @overload
    def all_to_all_v(
        self, xs: Sequence[object] | Array, *, out: Sequence[Out] | None = None, async_op: bool
    ) -> Any: ...
