"""The flags of mpirun, mpiexec and torchrun, in terms of ours.

A translation returns our own flags, or None for a flag that only tunes the other tool. It raises ValueError if we
cannot give the flag's meaning, and then says what to write instead.
"""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple, NoReturn

Translation = Callable[..., list[str] | None]

_PARTS_OF_A_HOST = ("slot", "hwthread", "core", "l1cache", "l2cache", "l3cache", "numa", "socket", "package", "board")
_OF_THIS_HOST = ("HOSTNAME", "DISPLAY", "PWD", "SSH_", "XDG_")


class Spelling(NamedTuple):
    names: str  # each stands for itself with one dash or two, and with _ for -
    values: int
    translate: Translation


def _same_as(flag: str) -> Translation:
    return lambda *values: ["=".join([flag, *values])]


def _ignored(*_: str) -> None:
    return None


def _refused(advice: str) -> Translation:
    def refuse(*_: str) -> NoReturn:
        raise ValueError(advice)

    return refuse


def _export(*patterns: str) -> list[str]:
    """As in mpirun, a variable that is not set is passed over."""
    return [f"--env={name}" for name in os.environ if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _export_or_set(text: str) -> list[str]:
    return [f"--env={text}"] if "=" in text else _export(text)


def _set(name: str, value: str) -> list[str]:
    return [f"--env={name}={value}"]


def _export_all() -> list[str]:
    return [f"--env={name}" for name in os.environ if not name.startswith(_OF_THIS_HOST)]


def _bind_to(text: str) -> list[str] | None:
    unit = text.lower().partition(":")[0]
    return None if unit in _PARTS_OF_A_HOST and unit != "core" else [f"--bind-to={unit}"]


def _map_by(text: str) -> list[str] | None:
    per_node = re.match(r"ppr:(\d+):node\b", text.lower())
    unit, *modifiers = re.split("[:,]", text.lower()[per_node.end() if per_node else 0 :])
    known = all(re.fullmatch(r"(no)?oversubscribe|pe=\d+|hwtcpus|corecpus", word) for word in modifiers)
    if not known or unit not in ("", "node", *_PARTS_OF_A_HOST):
        raise ValueError("place ranks with --hosts a:4,b:4 or --nproc-per-node N, and --map-by slot or node")
    flags = [f"--nproc-per-node={per_node[1]}"] if per_node else []
    flags += [f"--map-by={unit}"] * (unit in ("slot", "node"))
    return [*flags, *["--oversubscribe"] * ("oversubscribe" in modifiers)] or None


def _rank_by(text: str) -> None:
    if text.lower() not in ("slot", "core", "fill"):
        raise ValueError("ranks are numbered host by host, or in turn with --map-by node")


def _parameter(name: str, value: str) -> list[str] | None:
    """A few of Open MPI's parameters decide whether a job can start at all."""
    if name in ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"):
        return [f"--ssh={value.partition(' : ')[0]}"]
    if name in ("plm_rsh_args", "plm_ssh_args"):
        return [f"--ssh=ssh {value}"]
    if name == "mca_base_env_list":
        return [flag for entry in value.split(";") for flag in _export_or_set(entry)]
    return None


def _launcher(name: str) -> None:
    if name not in ("ssh", "fork"):
        raise ValueError("hosts are reached by ssh or by --ssh COMMAND. Under Slurm, write: srun python PROGRAM")


_ONE_PROGRAM = "all ranks run one program, which can choose its work by rank"

# fmt: off
SPELLINGS = [
    # Open MPI and MPICH
    Spelling("np c", 1, _same_as("-n")),
    Spelling("H host", 1, _same_as("--hosts")),
    Spelling("f machinefile default-hostfile", 1, _same_as("--hostfile")),
    Spelling("N ppn npernode perhost", 1, _same_as("--nproc-per-node")),
    Spelling("pernode", 0, _same_as("--nproc-per-node=1")),
    Spelling("x", 1, _export_or_set),
    Spelling("genv", 2, _set),
    Spelling("genvlist envlist", 1, lambda names: _export(*names.split(","))),
    Spelling("genvall envall", 0, _export_all),
    Spelling("wd", 1, _same_as("--wdir")),
    Spelling("bind-to", 1, _bind_to),
    Spelling("bind-to-core", 0, _same_as("--bind-to=core")),
    Spelling("map-by", 1, _map_by),
    Spelling("bynode rr", 0, _same_as("--map-by=node")),
    Spelling("rank-by", 1, _rank_by),
    Spelling("l prepend-rank", 0, _same_as("--tag-output")),
    Spelling("output-filename", 1, _same_as("--log-dir")),
    Spelling("iface", 1, _same_as("--interface")),
    Spelling("launcher bootstrap", 1, _launcher),
    Spelling("launcher-exec bootstrap-exec", 1, _same_as("--ssh")),
    Spelling("mca gmca omca prtemca pmixmca", 2, _parameter),
    Spelling("allow-run-as-root use-hwthread-cpus nooversubscribe byslot bycore report-bindings display-map "
             "display-allocation enable-orterun-prefix-by-default print-all-exitcodes q quiet v verbose", 0, _ignored),
    Spelling("prefix tune display membind", 1, _ignored),
    Spelling("timeout", 1, _refused("put `timeout SECONDS` before the command")),
    Spelling("stdin", 1, _refused("rank 0 has the standard input, and can broadcast what it reads")),
    Spelling("merge-stderr-to-stdout", 0, _refused("put 2>&1 after the command")),
    Spelling("genvnone envnone", 0, _refused("put `env -i` before the command")),
    Spelling("cpu-set cpu-list", 1, _refused("put `taskset -c CORES` before the command")),
    Spelling("rankfile rf npersocket", 1, _refused("place ranks with --hosts a:4,b:4, and --bind-to core")),
    Spelling("nolocal", 0, _refused("leave this host out of --hosts or --hostfile")),
    Spelling("app configfile", 1, _refused(_ONE_PROGRAM)),
    Spelling("enable-recovery disable-auto-cleanup", 0, _refused("write --min-ranks M to outlive lost ranks")),
    # torchrun
    Spelling("nproc", 1, _same_as("--nproc-per-node")),
    Spelling("nnode", 1, _same_as("--nnodes")),
    Spelling("local-addr", 1, _same_as("--interface")),
    Spelling("no-python run-path use-env", 0, _ignored),
    Spelling("rdzv-conf monitor-interval start-method r redirects t tee local-ranks-filter logs-specs", 1, _ignored),
]
# fmt: on
MPICH_ENV = Spelling("env", 2, _set)  # with two dashes, it is our own flag


def notice_on_program(words: list[str]) -> str | None:
    """For mpirun, a colon begins another program."""
    if any(word == ":" and re.fullmatch(r"--?(n|np|host|H)", after) for word, after in pairwise(words)):
        return f"the words from ':' on go to the program as its arguments: {_ONE_PROGRAM}."
    return None
