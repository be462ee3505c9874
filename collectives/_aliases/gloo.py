"""`--as gloo`: torch's process groups use our backend wherever the program asks for gloo, or for no backend.

Nothing of torch is loaded until the program imports it, and nothing of our backend until it makes a group.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_MODULE = "torch.distributed.distributed_c10d"
_STAND_IN = "collectives_as_gloo"  # torch keeps the name gloo for itself, so it makes the group under this one
_GLOO_VARIABLES = ("GLOO_SOCKET_IFNAME", "GLOO_DEVICE_TRANSPORT")


def install() -> None:
    if _MODULE in sys.modules:
        _redirect(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _ImportHook)


class _ImportHook:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_redirect(module: ModuleType) -> None:
                execute(module)
                _redirect(module)

            spec.loader.exec_module = execute_and_redirect  # type: ignore[method-assign]
        return spec


def _redirect(c10d: Any) -> None:
    """`init_process_group` and `new_group` both make their group through this one function."""
    make: Callable[..., Any] = c10d._new_process_group_helper

    @wraps(make)
    def make_ours(size: int, rank: int | None, ranks: list[int], backend: str, *rest: Any, **options: Any) -> Any:
        config = c10d.BackendConfig(backend)
        by_device = config.get_device_backend_map()
        if "gloo" not in by_device.values():
            return make(size, rank, ranks, backend, *rest, **options)
        if "cpu" not in by_device or set(by_device.values()) != {"gloo"}:
            raise ValueError(
                f"under `--as gloo`, a group with gloo serves only CPU tensors, so it cannot be {str(config)!r}. "
                "Make a group of its own for the other device, with new_group."
            )
        from ..integrations.torch._meeting import create_process_group

        create = partial(create_process_group, "gloo")
        c10d.Backend.register_backend(_STAND_IN, create, extended_api=True, devices=["cpu"])
        _name_gloo_in_ddps_data()
        group, store = make(size, rank, ranks, _STAND_IN, *rest, **options)
        if group in c10d._world.pg_map:  # not on a rank outside the group
            c10d._world.pg_map[group] = backend, store
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    c10d._new_process_group_helper = make_ours


@cache
def _name_gloo_in_ddps_data() -> None:
    """DDP's logger is C++, and must not see the name gloo: it would cast our backend to gloo's class."""
    from torch.nn.parallel import DistributedDataParallel

    read = DistributedDataParallel._get_ddp_logging_data

    @wraps(read)
    def read_as_gloo(wrapper: Any) -> Any:
        data = read(wrapper)
        if data.get("backend_name") == "collectives" and wrapper.process_group.name() == "gloo":
            # Whoever finds that name looks for gloo's settings too. They have no effect here, and 2 is the default.
            settings = {name.lower(): os.environ.get(name, "N/A") for name in _GLOO_VARIABLES}
            data.update(settings, backend_name="gloo", gloo_num_threads=2)
        return data

    DistributedDataParallel._get_ddp_logging_data = read_as_gloo
