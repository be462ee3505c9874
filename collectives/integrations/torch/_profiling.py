"""Shows our calls in torch's profiler."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

is_profiling = torch._C._autograd._profiler_enabled


class Event:
    """One call, from now until `end`, with the shapes of its inputs."""

    def __init__(self, title: str, inputs: Sequence[Any]) -> None:
        self._ended = torch.futures.Future()
        record = torch.autograd._record_function_with_args_enter(title, *inputs)
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._ended)

    def end(self) -> None:
        """A call may outlast the operators around it. The profiler allows that only if another thread ends it."""
        ender = threading.Thread(target=self._ended.set_result, args=(None,), name="collectives-profiler")
        ender.start()
        ender.join()
