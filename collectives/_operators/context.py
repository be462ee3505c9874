"""The process's settings: the mode, and those that programs written for MindSpore like to set."""

import warnings
from typing import Any

GRAPH_MODE = 0
PYNATIVE_MODE = 1


class ParallelMode:
    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"


settings: dict[str, Any] = {"mode": PYNATIVE_MODE, "device_target": "CPU", "jit_level": "O0"}
_warned_of_device = False


def set_context(**changes: Any) -> None:
    """Set `mode`, `device_target` or `jit_level`. Only the mode changes what happens."""
    global _warned_of_device
    _check(
        "set_context",
        changes,
        mode=(GRAPH_MODE, PYNATIVE_MODE),
        device_target=("CPU", "GPU", "Ascend"),
        jit_level=("O0", "O1", "O2"),
    )
    settings.update(changes)
    if settings["device_target"] != "CPU" and not _warned_of_device:
        _warned_of_device = True
        warnings.warn(f"device_target is {settings['device_target']!r}, but we compute on the host CPU", stacklevel=2)


def get_context(attr_key: str) -> Any:
    if attr_key not in settings:
        raise ValueError(f"get_context knows {', '.join(settings)}, not {attr_key!r}")
    return settings[attr_key]


def set_ps_context(**changes: Any) -> None:
    """Accepts `enable_ssl=False`, which changes nothing. Roles come from `collectives run --role`."""
    _check("set_ps_context", changes, enable_ssl=(False,))


def set_auto_parallel_context(**changes: Any) -> None:
    """Accepts data parallelism, which changes nothing in a program that calls its own collectives."""
    _check(
        "set_auto_parallel_context",
        changes,
        parallel_mode=(ParallelMode.DATA_PARALLEL, ParallelMode.STAND_ALONE),
        device_num=range(1, 4097),
        gradients_mean=(False, True),
    )


def _check(function: str, changes: dict[str, Any], **accepted: tuple[Any, ...] | range) -> None:
    for name, value in changes.items():
        if name not in accepted:
            raise ValueError(f"{function} does not support {name}; it takes {', '.join(accepted)}")
        if value not in accepted[name]:
            raise ValueError(f"{function} does not support {name}={value!r}; it must be in {accepted[name]}")
