"""torch's ProcessGroup, with our backend registered on it. torch fixes the methods' names.

torch's own class would reach the backend through the dispatcher, which costs more than a small call does, and before
2.14 cannot reach one that is written in Python at all. So this one has the backend's methods as its own.
"""

from typing import Any, NoReturn

import torch
import torch.distributed

from ._backend import TORCH_CALLS_PYTHON_BACKENDS, Backend
from ._compiling import never_compiled

_FROM_BACKEND = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "gather_single", "scatter"),
    *("allgather", "allgather_coalesced", "all_gather_single", "all_gather_single_coalesced"),
    *("reduce_scatter", "reduce_scatter_single", "reduce_scatter_single_coalesced", "alltoall", "all_to_all_single"),
    *("barrier", "monitored_barrier", "send", "recv", "recv_anysource"),
    *("shutdown", "abort", "set_timeout", "name", "_get_backend_name", "getBackendName"),
)
_OLDER_NAMES = {
    "_allgather_base": "all_gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "gather_into_tensor": "gather_single",
}


@never_compiled
class ProcessGroup(torch.distributed.ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: Any, backend: Backend) -> None:
        super().__init__(backend.group.rank, backend.group.size)
        self._store, self.backend = store, backend
        self._name = self._description = ""
        kind = self.BackendType.CUSTOM
        self._register_backend(torch.device("cpu"), kind, backend if TORCH_CALLS_PYTHON_BACKENDS else None)
        self._set_default_backend(kind)
        for name in (*_FROM_BACKEND, *_OLDER_NAMES):
            setattr(self, name, getattr(backend, _OLDER_NAMES.get(name, name)))

    def _get_backend(self, device: Any) -> Backend:
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"the collectives backend serves only the CPU, not the device {device}")
        return self.backend

    def get_group_store(self) -> Any:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _start_coalescing(self, device: Any) -> NoReturn:
        raise ValueError("the collectives backend does not support the device argument of _coalescing_manager")

    def register_pre_hook(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """The dispatcher would run these hooks, and our calls do not pass it."""
        raise NotImplementedError("the collectives backend does not support register_pre_hook or register_post_hook")

    register_post_hook = register_pre_hook


def _all_gather_out(input: Any, group_size: int, group: Any, *, out: Any) -> Any:
    """An operator of compiled graphs. torch's own version makes the one call that 2.13 does not pass to Python."""
    if isinstance(group, str):
        group = torch._C._distributed_c10d._resolve_process_group(group)
    # Through the base class, which wraps our Work in one that C++ can keep.
    work = torch.distributed.ProcessGroup.all_gather_single_coalesced(group, [out], [input.contiguous()])
    torch._C._distributed_c10d._register_work(out, work)
    return out


if not TORCH_CALLS_PYTHON_BACKENDS:
    torch.library.impl("_c10d_functional::all_gather_into_tensor_out", "cpu", _all_gather_out)
