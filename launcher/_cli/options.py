"""Our own flags. Each is one row of `FLAGS`; a command that starts ranks takes them all, and may add more."""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from collectives._aliases import NAMES as ALIASES
from collectives._control.addresses import split_address
from collectives._control.cores import usable_cores
from collectives._control.job import MAX_RANKS, WORKER
from collectives._control.settings import SETTINGS, seconds

ROLES = (WORKER, "MS_SERVER", "MS_PSERVER")
Options = argparse.Namespace


class Flag(NamedTuple):
    name: str
    value: str  # its name in the help; empty for a switch
    parse: Callable[[str], object]  # raises ValueError
    help: str
    default: Any = None  # a list makes the flag repeatable
    variable: str = ""  # read when the flag is missing


def _setting(name: str, value: str, text: str) -> Flag:
    variable = "COLLECTIVES" + name[1:].upper().replace("-", "_")
    return Flag(name, value, SETTINGS[variable].parse, text, SETTINGS[variable].default, variable)


def whole(least: int, most: int, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
        raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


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


def _nodes(text: str) -> int:
    least, colon, most = text.partition(":")
    if colon and least != most:
        raise ValueError(
            f"{text} asks for an elastic job, but ours cannot grow. Write one number, as in --nnodes {most}, and "
            "--min-ranks M or --max-restarts K to outlive a lost node"
        )
    return count(least)


def _per_node(text: str) -> int:
    if text in ("gpu", "xpu"):
        raise ValueError(f"ranks run on the CPU, so {text!r} counts nothing. Write a number, or cpu")
    return usable_cores() if text in ("auto", "cpu") else count(text)


def _backend(text: str) -> str:
    if text not in ("c10d", "static"):
        raise ValueError(f"launchers cannot meet through {text!r}. Write c10d, and one of their hosts as the endpoint")
    return text


count = partial(whole, 1, MAX_RANKS)
ENV = Flag("--env", "NAME[=VALUE]", _variable, "give the ranks a variable, on every host; repeatable", [])

# fmt: off
FLAGS = {
    "ranks": [
        Flag("-n", "N", count, "the number of ranks"),
        Flag("--role", "ROLE=N", _role, f"start N ranks in a role: {', '.join(ROLES)}; repeatable", []),
        _setting("--transport", "NAME", "auto (the default), tcp or zmq"),
        Flag("--as", "NAME", partial(one_of, ALIASES), f"stand in for a library: {', '.join(ALIASES)}; repeatable", []),
        Flag("--bind-to", "core|none", partial(one_of, ["core", "none"]), "keep each rank on one core (default: none)"),
        ENV,
        Flag("--wdir", "DIR", os.path.abspath, "the ranks' working directory (default: this one)"),
        Flag("--module", "", bool, "the program is a module, as after -m"),
    ],
    "output": [
        Flag("--tag-output", "", bool, "put its rank before each line"),
        Flag("--log-dir", "DIR", str, "also keep each rank's output in DIR/rank-N.log"),
        Flag("--trace", "FILE", _trace_file, "write a timeline of all calls, for Perfetto, and print a summary"),
    ],
    "failures": [
        Flag("--min-ranks", "M", count, "go on while M ranks live (default: all)"),
        Flag("--max-restarts", "K", partial(whole, 0, 10**9), "restart a failed job up to K times", 0),
        Flag("--grace", "SECONDS", partial(seconds, zero=True),
             "the time between a signal and SIGKILL (default: 10; 3 after Ctrl-C, 1 after a failure)"),
        _setting("--stall-warning", "SECONDS",
                 "say who waits for whom after this long; 0 never does (default: %(default)g)"),
        _setting("--rendezvous-timeout", "SECONDS", "the time for all to arrive (default: %(default)g)"),
        _setting("--host-timeout", "SECONDS", "the silence after which a host is lost (default: %(default)g)"),
    ],
    "many hosts, over ssh": [
        Flag("--hostfile", "FILE", str, "one host a line: host, host:2 or host slots=2"),
        Flag("--hosts", "a:4,b:4", str, "the same, on the command line"),
        Flag("--map-by", "slot|node", partial(one_of, ["slot", "node"]), "fill each host (the default), or take turns"),
        Flag("--oversubscribe", "", bool, "let -n exceed the hosts' slots"),
        Flag("--ssh", "COMMAND", _words, "what to run in place of ssh"),
        Flag("--dry-run", "", bool, "print which ranks would run where, and contact no host"),
    ],
    "many hosts, with a launcher on each (they share COLLECTIVES_TOKEN)": [
        Flag("--nnodes", "N", _nodes, "the number of launchers", 1),
        Flag("--nproc-per-node", "N", _per_node, "the ranks of this launcher, or of each listed host; auto: its cores"),
        Flag("--node-rank", "I", partial(whole, 0, MAX_RANKS - 1), "its own number (default: 0)"),
        Flag("--master-addr", "HOST", split_address, "the host of node 0 (default: 127.0.0.1)"),
        Flag("--master-port", "PORT", partial(whole, 1, 65535), "where it listens (default: 29500)"),
        Flag("--rdzv-endpoint", "HOST:PORT", split_address, "where the launchers meet and get their numbers"),
        Flag("--rdzv-id", "NAME", str, "a name that all launchers of the job give"),
        Flag("--rdzv-backend", "NAME", _backend, "c10d, under which --node-rank does not count, or static"),
        Flag("--standalone", "", bool, "this is the only launcher"),
    ],
    "networks": [
        _setting("--interface", "NAME", "the interface, or own address, to use between hosts"),
        _setting("--port-range", "FIRST-LAST", "listen only on these ports"),
    ],
}
# fmt: on
