"""Keeps `torch.compile` out of our code, as it stays out of a backend that is written in C++."""

from types import FunctionType
from typing import TypeVar

import torch

_Class = TypeVar("_Class", bound=type)


def never_compiled(cls: _Class) -> _Class:
    """Marks the methods' code, and with it all that they call. `torch.compiler.disable` would slow every call down."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for method in vars(cls).values():
        if isinstance(method, FunctionType):
            frames.set_code_exec_strategy(method.__code__, skip)
    return cls
