"""The types of messages.py, as editors and type checkers see them. See types.pyi."""

from typing import Any, Literal, overload

from ..arguments import ANY, Wildcard
from ..entry.requests import Request, Status
from ..membership import GroupBase
from .types import MaybeNone, Out, TensorT

class Group(GroupBase):
    def send(self, x: Any, dest: int | None, tag: int = 0) -> None: ...
    @overload
    def recv(
        self,
        source: int | Wildcard = ANY,
        tag: int | Wildcard = ANY,
        *,
        out: Out | None = None,
        status: Literal[False] = False,
    ) -> Out: ...
    @overload
    def recv(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, out: Out | None = None, status: Literal[True]
    ) -> tuple[Out, Status]: ...
    @overload
    def recv(
        self,
        source: int | Wildcard | None = ANY,
        tag: int | Wildcard = ANY,
        *,
        out: Out | None = None,
        status: bool = False,
    ) -> Any: ...
    @overload
    def sendrecv(
        self, x: TensorT, dest: int | None, source: int | Wildcard | None, tag: int = 0, *, out: TensorT | None = None
    ) -> TensorT | MaybeNone: ...
    @overload
    def sendrecv(
        self, x: object, dest: int | None, source: int | Wildcard | None, tag: int = 0, *, out: Out | None = None
    ) -> Out | MaybeNone: ...
    def isend(self, x: Any, dest: int | None, tag: int = 0) -> Request[None]: ...
    @overload
    def irecv(
        self,
        source: int | Wildcard = ANY,
        tag: int | Wildcard = ANY,
        *,
        out: Out | None = None,
        status: Literal[False] = False,
    ) -> Request[Out]: ...
    @overload
    def irecv(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, out: Out | None = None, status: Literal[True]
    ) -> Request[tuple[Out, Status]]: ...
    @overload
    def irecv(
        self,
        source: int | Wildcard | None = ANY,
        tag: int | Wildcard = ANY,
        *,
        out: Out | None = None,
        status: bool = False,
    ) -> Request[Any]: ...
    def probe(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, block: bool = True
    ) -> Status | None: ...
    def send_object(self, x: Any, dest: int | None, tag: int = 0) -> None: ...
    @overload
    def recv_object(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, status: Literal[False] = False
    ) -> Any: ...
    @overload
    def recv_object(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, status: Literal[True]
    ) -> tuple[Any, Status]: ...
    @overload
    def recv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Any: ...
    def isend_object(self, x: Any, dest: int | None, tag: int = 0) -> Request[None]: ...
    @overload
    def irecv_object(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, status: Literal[False] = False
    ) -> Request[Any]: ...
    @overload
    def irecv_object(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, status: Literal[True]
    ) -> Request[tuple[Any, Status]]: ...
    @overload
    def irecv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Request[Any]: ...
