"""The process's settings: the mode, and those that programs written for MindSpore often set."""

import os
from typing import Any

from .errors import blamed, integer, warn

GRAPH_MODE = 0
PYNATIVE_MODE = 1


class ParallelMode:
    """The values of `parallel_mode` that `set_auto_parallel_context` accepts.

    >>> context.ParallelMode.DATA_PARALLEL
    'data_parallel'
    """

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"


settings: dict[str, Any] = {
    "mode": PYNATIVE_MODE,
    "device_target": "CPU",
    "jit_level": "O0",
    "device_id": 0,
    "save_graphs": False,
    "save_graphs_path": ".",
}
DEVICES = ("CPU", "GPU", "Ascend")
_warned_of_device = False


@blamed
def set_context(**changes: Any) -> None:
    """Apply `changes` to the process's settings: `mode`, `save_graphs` and `save_graphs_path`.

    `device_target`, `device_id` and `jit_level` are stored, and change nothing: we compute on the host.

    >>> context.set_context(mode=context.GRAPH_MODE)
    >>> context.get_context("mode") == context.GRAPH_MODE
    True
    >>> context.set_context(mode=context.PYNATIVE_MODE)
    """
    if "save_graphs_path" in changes:
        changes["save_graphs_path"] = os.path.abspath(os.fsdecode(changes["save_graphs_path"]))
    _check(
        changes,
        mode=(GRAPH_MODE, PYNATIVE_MODE),
        device_target=DEVICES,
        device_id=range(4096),
        save_graphs=range(4),
        save_graphs_path=None,
        jit_level=("O0", "O1", "O2"),
    )
    _update(changes)


@blamed
def set_device(device_target: str, device_id: int | None = None) -> None:
    """Store `device_target` and `device_id`. We compute on the host, so "GPU" and "Ascend" only cause one warning.

    >>> context.set_device("CPU")
    """
    changes: dict[str, Any] = {"device_target": device_target}
    if device_id is not None:
        changes["device_id"] = integer(device_id, "device_id", least=0)
    _check(changes, device_target=DEVICES, device_id=None)
    _update(changes)


def _update(changes: dict[str, Any]) -> None:
    global _warned_of_device
    settings.update(changes)
    if settings["device_target"] != "CPU" and not _warned_of_device:
        _warned_of_device = True
        warn(f"device_target is {settings['device_target']!r}, but we compute on the host CPU")


@blamed
def get_context(attr_key: str) -> Any:
    """Return the value of the setting of `set_context` that `attr_key` names.

    >>> context.get_context("device_target")
    'CPU'
    """
    if attr_key not in settings:
        raise ValueError(f"it knows {', '.join(settings)}, not {attr_key!r}")
    return settings[attr_key]


@blamed
def set_ps_context(**changes: Any) -> None:
    """Accept `enable_ssl=False` as `changes`, to no effect. Roles come from `collectives run --role`.

    >>> context.set_ps_context(enable_ssl=False)
    """
    _check(changes, enable_ssl=(False,))


@blamed
def set_auto_parallel_context(**changes: Any) -> None:
    """Check the `changes` to `parallel_mode`, `device_num` and `gradients_mean`, and refuse others.

    They have no effect on a program that calls its own collectives.

    >>> context.set_auto_parallel_context(parallel_mode="data_parallel", device_num=2)
    """
    _check(
        changes,
        parallel_mode=(ParallelMode.DATA_PARALLEL, ParallelMode.STAND_ALONE),
        device_num=range(1, 4097),
        gradients_mean=(False, True),
    )


def _check(changes: dict[str, Any], **accepted: tuple[Any, ...] | range | None) -> None:
    for name, value in changes.items():
        if name not in accepted:
            raise ValueError(f"{name} is not supported; it takes {', '.join(accepted)}")
        if (values := accepted[name]) is not None and value not in values:
            raise ValueError(f"{name}={value!r} is not supported; it must be in {values}")
