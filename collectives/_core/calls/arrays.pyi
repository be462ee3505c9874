"""The types of arrays.py, as editors and type checkers see them. See types.pyi."""

from typing import Any, Literal, overload

from ..arguments import Op
from ..entry.requests import Request
from ..membership import GroupBase
from .types import MaybeNone, Out, TensorT

class Group(GroupBase):
    @overload
    def barrier(self, *, async_op: Literal[False] = False) -> None: ...
    @overload
    def barrier(self, *, async_op: Literal[True]) -> Request[None]: ...
    @overload
    def barrier(self, *, async_op: bool) -> Any: ...
    @overload
    def broadcast(
        self, x: TensorT, root: int = 0, *, out: TensorT | None = None, async_op: Literal[False] = False
    ) -> TensorT: ...
    @overload
    def broadcast(
        self, x: object, root: int = 0, *, out: Out | None = None, async_op: Literal[False] = False
    ) -> Out: ...
    @overload
    def broadcast(
        self, x: TensorT, root: int = 0, *, out: TensorT | None = None, async_op: Literal[True]
    ) -> Request[TensorT]: ...
    @overload
    def broadcast(
        self, x: object, root: int = 0, *, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out]: ...
    @overload
    def broadcast(self, x: object, root: int = 0, *, out: Out | None = None, async_op: bool) -> Any: ...
    @overload
    def gather(
        self,
        x: TensorT,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT | MaybeNone: ...
    @overload
    def gather(
        self,
        x: object,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out | MaybeNone: ...
    @overload
    def gather(
        self,
        x: TensorT,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[True],
    ) -> Request[TensorT | MaybeNone]: ...
    @overload
    def gather(
        self,
        x: object,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[True],
    ) -> Request[Out | MaybeNone]: ...
    @overload
    def gather(
        self, x: object, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def all_gather(
        self,
        x: TensorT,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT: ...
    @overload
    def all_gather(
        self,
        x: object,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def all_gather(
        self, x: TensorT, *, axis: int = 0, uneven: bool = False, out: TensorT | None = None, async_op: Literal[True]
    ) -> Request[TensorT]: ...
    @overload
    def all_gather(
        self, x: object, *, axis: int = 0, uneven: bool = False, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out]: ...
    @overload
    def all_gather(
        self, x: object, *, axis: int = 0, uneven: bool = False, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def scatter(
        self,
        x: TensorT,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT: ...
    @overload
    def scatter(
        self,
        x: object,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def scatter(
        self,
        x: TensorT,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[True],
    ) -> Request[TensorT]: ...
    @overload
    def scatter(
        self,
        x: object,
        root: int = 0,
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[True],
    ) -> Request[Out]: ...
    @overload
    def scatter(
        self, x: object, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def reduce(
        self, x: TensorT, op: Op = "sum", root: int = 0, *, out: TensorT | None = None, async_op: Literal[False] = False
    ) -> TensorT | MaybeNone: ...
    @overload
    def reduce(
        self, x: object, op: Op = "sum", root: int = 0, *, out: Out | None = None, async_op: Literal[False] = False
    ) -> Out | MaybeNone: ...
    @overload
    def reduce(
        self, x: TensorT, op: Op = "sum", root: int = 0, *, out: TensorT | None = None, async_op: Literal[True]
    ) -> Request[TensorT | MaybeNone]: ...
    @overload
    def reduce(
        self, x: object, op: Op = "sum", root: int = 0, *, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out | MaybeNone]: ...
    @overload
    def reduce(self, x: object, op: Op = "sum", root: int = 0, *, out: Out | None = None, async_op: bool) -> Any: ...
    @overload
    def all_reduce(
        self, x: TensorT, op: Op = "sum", *, out: TensorT | None = None, async_op: Literal[False] = False
    ) -> TensorT: ...
    @overload
    def all_reduce(
        self, x: object, op: Op = "sum", *, out: Out | None = None, async_op: Literal[False] = False
    ) -> Out: ...
    @overload
    def all_reduce(
        self, x: TensorT, op: Op = "sum", *, out: TensorT | None = None, async_op: Literal[True]
    ) -> Request[TensorT]: ...
    @overload
    def all_reduce(
        self, x: object, op: Op = "sum", *, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out]: ...
    @overload
    def all_reduce(self, x: object, op: Op = "sum", *, out: Out | None = None, async_op: bool) -> Any: ...
    @overload
    def reduce_scatter(
        self,
        x: TensorT,
        op: Op = "sum",
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT: ...
    @overload
    def reduce_scatter(
        self,
        x: object,
        op: Op = "sum",
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def reduce_scatter(
        self,
        x: TensorT,
        op: Op = "sum",
        *,
        axis: int = 0,
        uneven: bool = False,
        out: TensorT | None = None,
        async_op: Literal[True],
    ) -> Request[TensorT]: ...
    @overload
    def reduce_scatter(
        self,
        x: object,
        op: Op = "sum",
        *,
        axis: int = 0,
        uneven: bool = False,
        out: Out | None = None,
        async_op: Literal[True],
    ) -> Request[Out]: ...
    @overload
    def reduce_scatter(
        self, x: object, op: Op = "sum", *, axis: int = 0, uneven: bool = False, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def all_to_all(
        self,
        x: TensorT,
        *,
        split_axis: int = 0,
        concat_axis: int = 0,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT: ...
    @overload
    def all_to_all(
        self,
        x: object,
        *,
        split_axis: int = 0,
        concat_axis: int = 0,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def all_to_all(
        self,
        x: TensorT,
        *,
        split_axis: int = 0,
        concat_axis: int = 0,
        out: TensorT | None = None,
        async_op: Literal[True],
    ) -> Request[TensorT]: ...
    @overload
    def all_to_all(
        self, x: object, *, split_axis: int = 0, concat_axis: int = 0, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out]: ...
    @overload
    def all_to_all(
        self, x: object, *, split_axis: int = 0, concat_axis: int = 0, out: Out | None = None, async_op: bool
    ) -> Any: ...
    @overload
    def scan(
        self,
        x: TensorT,
        op: Op = "sum",
        *,
        exclusive: Literal[False] = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT: ...
    @overload
    def scan(
        self,
        x: object,
        op: Op = "sum",
        *,
        exclusive: Literal[False] = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out: ...
    @overload
    def scan(
        self,
        x: TensorT,
        op: Op = "sum",
        *,
        exclusive: bool = False,
        out: TensorT | None = None,
        async_op: Literal[False] = False,
    ) -> TensorT | MaybeNone: ...
    @overload
    def scan(
        self,
        x: object,
        op: Op = "sum",
        *,
        exclusive: bool = False,
        out: Out | None = None,
        async_op: Literal[False] = False,
    ) -> Out | MaybeNone: ...
    @overload
    def scan(
        self,
        x: TensorT,
        op: Op = "sum",
        *,
        exclusive: bool = False,
        out: TensorT | None = None,
        async_op: Literal[True],
    ) -> Request[TensorT | MaybeNone]: ...
    @overload
    def scan(
        self, x: object, op: Op = "sum", *, exclusive: bool = False, out: Out | None = None, async_op: Literal[True]
    ) -> Request[Out | MaybeNone]: ...
    @overload
    def scan(
        self, x: object, op: Op = "sum", *, exclusive: bool = False, out: Out | None = None, async_op: bool
    ) -> Any: ...
    def fsum(self, x: Any) -> float: ...
