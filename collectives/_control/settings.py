"""The settings that are both a variable and a flag of our launcher. Under other launchers they are variables only."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .addresses import parse_ports
from .job import TRANSPORTS, Job


class Setting(NamedTuple):
    field: str
    parse: Callable[[str], Any]  # raises ValueError
    default: Any = None


def seconds(text: str, zero: bool = False) -> float:
    """`inf` is taken, and becomes a time that every system call accepts and no job reaches."""
    with suppress(ValueError):
        if (value := float(text)) > 0 or (zero and value == 0):
            return min(value, 2e6)
    raise ValueError(f"{text!r} is not a number of seconds{'' if zero else ' above 0'}")


def _transport(text: str) -> str:
    if text not in TRANSPORTS:
        raise ValueError(f"{text!r} is no transport: write one of {', '.join(TRANSPORTS)}")
    return text


def _of_job(field: str, parse: Callable[[str], Any]) -> Setting:
    return Setting(field, parse, Job._field_defaults[field])


SETTINGS = {
    "COLLECTIVES_TRANSPORT": _of_job("transport", _transport),
    "COLLECTIVES_PORT_RANGE": _of_job("ports", parse_ports),
    "COLLECTIVES_HOST_TIMEOUT": _of_job("host_timeout", seconds),
    "COLLECTIVES_RENDEZVOUS_TIMEOUT": _of_job("rendezvous_timeout", seconds),
    "COLLECTIVES_INTERFACE": Setting("interface", str),
    "COLLECTIVES_STALL_WARNING": Setting("stall_warning", partial(seconds, zero=True), 60.0),
}


def read_setting(name: str, variables: Mapping[str, str]) -> Any:
    try:
        return SETTINGS[name].parse(variables[name]) if variables.get(name) else SETTINGS[name].default
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def read_settings(variables: Mapping[str, str]) -> dict[str, Any]:
    """Every setting's value, by its field."""
    return {setting.field: read_setting(name, variables) for name, setting in SETTINGS.items()}
