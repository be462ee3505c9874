"""The command line. Each flag is one row of `FLAGS`; a command that starts ranks takes them all, and may add more."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from collectives import __version__
from collectives._aliases import NAMES as ALIASES
from collectives._control.addresses import parse_ports, split_address
from collectives._control.job import MAX_RANKS, TRANSPORTS, WORKER, Job

from .._errors import USAGE, LaunchError

ROLES = (WORKER, "MS_SERVER", "MS_PSERVER")
Options = argparse.Namespace


class Flag(NamedTuple):
    names: str
    value: str  # its name in the help; empty for a switch
    parse: Callable[[str], object]  # raises ValueError
    help: str
    default: Any = None  # a list makes the flag repeatable
    variable: str = ""  # read when the flag is missing


def whole(least: int, most: int, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
        raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def seconds(text: str, zero: bool = False) -> float:
    """`inf` is taken, and becomes a time that every system call accepts and no job reaches."""
    try:
        if (value := float(text)) > 0 or (zero and value == 0):
            return min(value, 2e6)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number of seconds{'' if zero else ' above 0'}")


def one_of(choices: Sequence[str], text: str) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
    return text


def _role(text: str) -> tuple[str, int]:
    role, equals, number = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not ROLE=N, as in {WORKER}=2")
    return one_of(ROLES, role), count(number)


def _words(text: str) -> list[str]:
    import shlex

    if not (words := shlex.split(text)):
        raise ValueError("the command is empty")
    return words


def _trace_file(text: str) -> str:
    if text.endswith(".py"):
        raise ValueError(f"this would overwrite {text}: name a file for the trace first, such as trace.json")
    return text


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise ValueError(f"the variable {name!r} is not set here: give NAME=VALUE, or export it")
    return name, value if equals else os.environ[name]


count = partial(whole, 1, MAX_RANKS)
_DEFAULTS = Job._field_defaults
_ENV = Flag("--env", "NAME[=VALUE]", _variable, "give the ranks a variable, on every host; repeatable", [])

# fmt: off
FLAGS = {
    "ranks": [
        Flag("-n", "N", count, "the number of ranks"),
        Flag("--role", "ROLE=N", _role, f"start N ranks in a role: {', '.join(ROLES)}; repeatable", []),
        Flag("--transport", "NAME", partial(one_of, TRANSPORTS), "auto (the default), tcp or zmq", "auto",
             "COLLECTIVES_TRANSPORT"),
        Flag("--as", "NAME", partial(one_of, ALIASES), f"stand in for a library: {', '.join(ALIASES)}; repeatable", []),
        Flag("--bind-to", "core|none", partial(one_of, ["core", "none"]), "keep each rank on one core (default: none)"),
        _ENV,
    ],
    "output": [
        Flag("--tag-output", "", bool, "put its rank before each line"),
        Flag("--log-dir --log_dir", "DIR", str, "also keep each rank's output in DIR/rank-N.log"),
        Flag("--trace", "FILE", _trace_file, "write a timeline of all calls, for Perfetto, and print a summary"),
    ],
    "failures": [
        Flag("--min-ranks", "M", count, "go on while M ranks live (default: all)"),
        Flag("--max-restarts --max_restarts", "K", partial(whole, 0, 10**9), "restart a failed job up to K times", 0),
        Flag("--grace", "SECONDS", partial(seconds, zero=True),
             "the time between a signal and SIGKILL (default: 10; 3 after Ctrl-C, 1 after a failure)"),
        Flag("--stall-warning", "SECONDS", partial(seconds, zero=True),
             "say who waits for whom after this long; 0 never does (default: %(default)g)", 60.0,
             "COLLECTIVES_STALL_WARNING"),
        Flag("--rendezvous-timeout", "SECONDS", seconds, "the time for all to arrive (default: %(default)g)",
             _DEFAULTS["rendezvous_timeout"], "COLLECTIVES_RENDEZVOUS_TIMEOUT"),
        Flag("--host-timeout", "SECONDS", seconds, "the silence after which a host is lost (default: %(default)g)",
             _DEFAULTS["host_timeout"], "COLLECTIVES_HOST_TIMEOUT"),
    ],
    "many hosts, over ssh": [
        Flag("--hostfile", "FILE", str, "one host a line: host, host:2 or host slots=2"),
        Flag("--hosts", "a:4,b:4", str, "the same, on the command line"),
        Flag("--ssh", "COMMAND", _words, "what to run in place of ssh"),
        Flag("--dry-run", "", bool, "print which ranks would run where, and contact no host"),
    ],
    "many hosts, with a launcher on each (they share COLLECTIVES_TOKEN)": [
        Flag("--nnodes", "N", count, "the number of launchers", 1),
        Flag("--nproc-per-node --nproc_per_node", "N", count, "how many ranks this one starts (default: 1)"),
        Flag("--node-rank --node_rank", "I", partial(whole, 0, MAX_RANKS - 1), "its own number, from 0", 0),
        Flag("--master-addr --master_addr", "HOST", split_address, "the host of node 0 (default: 127.0.0.1)"),
        Flag("--master-port --master_port", "PORT", partial(whole, 1, 65535), "where it listens (default: 29500)"),
    ],
    "networks": [
        Flag("--interface", "NAME", str, "the interface, or own address, to use between hosts", None,
             "COLLECTIVES_INTERFACE"),
        Flag("--port-range", "FIRST-LAST", parse_ports, "listen only on these ports", None, "COLLECTIVES_PORT_RANGE"),
    ],
}
# fmt: on


class Parser(argparse.ArgumentParser):
    def __init__(self, usage: str, description: str) -> None:
        # With a width, argparse does not import shutil.
        formatter = partial(argparse.RawDescriptionHelpFormatter, width=118, max_help_position=34)
        super().__init__("collectives", usage, description, formatter_class=formatter, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"collectives {__version__}")

    def error(self, message: str) -> NoReturn:
        raise LaunchError(f"{message} (see --help)", USAGE)


def parse(parser: Parser, arguments: Sequence[str], sections: Mapping[str, Sequence[Flag]] = FLAGS) -> Options:
    """The flags' values, and in `program` every word from the first that is neither a flag nor a flag's value."""
    flags = [flag for section in sections.values() for flag in section]
    for title, section in sections.items():
        group = parser.add_argument_group(title)
        for flag in section:
            kind: dict[str, Any] = {"action": "store_true"}
            if flag.value:
                action = "append" if isinstance(flag.default, list) else "store"
                kind = {"action": action, "metavar": flag.value}
            text = flag.help % {"default": flag.default} + (f" [${flag.variable}]" if flag.variable else "")
            group.add_argument(*flag.names.split(), help=text, **kind)

    valued = {name for flag in flags if flag.value for name in flag.names.split()}
    end = 0
    while end < len(arguments) and arguments[end].startswith("-") and not _starts_program(arguments[end]):
        end += 2 if arguments[end] in valued else 1
    options = parser.parse_args(arguments[:end])
    options.program = list(arguments[end:])
    variables = {**os.environ, **dict(_value(_ENV, options.env, {}))}
    for flag in flags:
        if flag.value:
            name = flag.names.split()[0].lstrip("-").replace("-", "_")
            setattr(options, name, _value(flag, getattr(options, name), variables))
    return options


def _starts_program(word: str) -> bool:
    return word == "--" or word.startswith("-m")


def _value(flag: Flag, given: str | list[str] | None, variables: Mapping[str, str]) -> Any:
    source = flag.names.split()[0]
    if given is None and variables.get(flag.variable):
        source, given = flag.variable, variables[flag.variable]
    try:
        if given is None:
            return flag.default
        return [flag.parse(text) for text in given] if isinstance(given, list) else flag.parse(given)
    except ValueError as error:
        raise LaunchError(f"{source}: {error}", USAGE) from None
