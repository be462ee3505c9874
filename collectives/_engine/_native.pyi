from collections.abc import Callable
from typing import Any

from . import interface

uses_vectors: int

def ring_bytes(frame_bytes: int, /) -> int: ...
def Engine(rank: int, descriptors: list[tuple[int, int]], frame_bytes: int, crowded: bool, /) -> interface.Engine: ...

class Shortcuts:
    def __init__(self, port: interface.Port, helpers: tuple[Any, ...], /) -> None: ...
    run: Callable[..., Any]
    send: Callable[..., Any]
    recv: Callable[..., Any]
    sendrecv: Callable[..., Any]
