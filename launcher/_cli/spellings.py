"""The flags of mpirun, mpiexec and torchrun, in terms of ours.

A translation returns our own flags, or None for a flag that only tunes the other tool. It raises ValueError if we
cannot give the flag's meaning, and then says what to write instead. What depends on other flags is returned as a
`Part`, for `join_parts`.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple, NoReturn

from .options import ROLES, Options


class Part(NamedTuple):
    kind: str
    value: str


Translated = Sequence[str | Part] | None
Translation = Callable[..., Translated]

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


def _bind_to(text: str) -> Translated:
    unit, _, modifier = text.lower().partition(":")
    if unit in _PARTS_OF_A_HOST and unit != "core":
        return None
    return _cores_for_each(modifier, f"-bind-to {text}") or [f"--bind-to={unit}"]


def _cores_for_each(number: str, given: str) -> list[Part]:
    return [Part("several cores", given)] if number.isdecimal() and number != "1" else []


def _map_by(text: str) -> Translated:
    per_node = re.match(r"ppr:(\d+):node\b", text.lower())
    unit, *modifiers = re.split("[:,]", text.lower()[per_node.end() if per_node else 0 :])
    known = all(re.fullmatch(r"(no)?oversubscribe|pe=\d+|hwtcpus|corecpus", word) for word in modifiers)
    if not known or unit not in ("", "node", *_PARTS_OF_A_HOST):
        raise ValueError("place ranks with --hosts a:4,b:4 or --nproc-per-node N, and --map-by slot or node")
    flags = [f"--nproc-per-node={per_node[1]}"] if per_node else []
    flags += [f"--map-by={unit}"] * (unit in ("slot", "node"))
    flags += ["--oversubscribe"] * ("oversubscribe" in modifiers)
    cores = next((word[3:] for word in modifiers if word.startswith("pe=")), "")
    return [*flags, *_cores_for_each(cores, f"PE={cores}" if flags else f"--map-by {text}")] or None


def _rank_by(text: str) -> Translated:
    if text.lower() not in ("slot", "core", "fill", "node"):
        raise ValueError(_NUMBERING)
    return [Part("rank by", text.lower())]


def _role(text: str) -> Translated:
    """torchrun's role is only a label for its logs."""
    return [f"--role={text}"] if "=" in text or text.upper() in ROLES else None


def _parameter(name: str, value: str) -> Translated:
    """A few of Open MPI's parameters decide whether a job can start at all."""
    if name in ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"):
        return [f"--ssh={value.partition(' : ')[0]}"]
    if name in ("plm_rsh_args", "plm_ssh_args"):
        return [Part("ssh argument", word) for word in shlex.split(value)]
    if name in ("orte_default_hostfile", "prte_default_hostfile"):
        return [Part("default hostfile", value)]
    if name == "rmaps_base_oversubscribe" and value.lower() in ("1", "true", "yes"):
        return ["--oversubscribe"]
    if name == "mca_base_env_list":
        return [flag for entry in value.split(";") for flag in _export_or_set(entry)]
    return None


def _launcher(name: str) -> None:
    if name not in ("ssh", "fork"):
        raise ValueError("hosts are reached by ssh or by --ssh COMMAND. Under Slurm, write: srun python PROGRAM")


_OUTPUT = "write --tag-output to mark each line with its rank, or --log-dir DIR for a file from each rank"
_NUMBERING = "ranks are numbered as they are placed: host by host, or in turn with --map-by node"
_ONE_PROGRAM = "all ranks run one program, which can choose its work by rank"

# fmt: off
SPELLINGS = [
    # Open MPI and MPICH
    Spelling("np c", 1, _same_as("-n")),
    Spelling("H host", 1, lambda hosts: [Part("hosts", hosts)]),
    Spelling("f machinefile", 1, _same_as("--hostfile")),
    Spelling("default-hostfile", 1, lambda path: [Part("default hostfile", path)]),
    Spelling("N ppn npernode perhost", 1, _same_as("--nproc-per-node")),
    Spelling("pernode", 0, _same_as("--nproc-per-node=1")),
    Spelling("x", 1, _export_or_set),
    Spelling("genv", 2, _set),
    Spelling("genvlist envlist", 1, lambda names: _export(*names.split(","))),
    Spelling("genvall envall", 0, _export_all),
    Spelling("wd", 1, _same_as("--wdir")),
    Spelling("bind-to", 1, _bind_to),
    Spelling("bind-to-core", 0, _same_as("--bind-to=core")),
    Spelling("bind-to-none", 0, _same_as("--bind-to=none")),
    Spelling("cpus-per-proc cpus-per-rank", 1, lambda number: _cores_for_each(number, f"-cpus-per-proc {number}")),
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
    Spelling("bind-to-socket bysocket noprefix print-rank-map", 0, _ignored),
    Spelling("prefix tune display membind", 1, _ignored),
    Spelling("timestamp-output", 0, _refused(_OUTPUT)),
    Spelling("output outfile-pattern errfile-pattern prepend-pattern", 1, _refused(_OUTPUT)),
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
    Spelling("role", 1, _role),
    Spelling("no-python run-path use-env virtual-local-rank", 0, _ignored),
    Spelling("event-log-handler duplicate-stdout-filters duplicate-stderr-filters numa-binding", 1, _ignored),
    Spelling("signals-to-handle", 1, _ignored),
    Spelling("shutdown-timeout", 1, _same_as("--grace")),
    Spelling("rdzv-conf monitor-interval start-method r redirects t tee local-ranks-filter logs-specs", 1, _ignored),
]
# fmt: on
MPICH_ENV = Spelling("env", 2, _set)  # with two dashes, it is our own flag


def join_parts(parts: Sequence[Part], options: Options) -> list[str]:
    """Complete `options` with the flags that add up or depend on others. Returns those that then have no effect."""

    def values(kind: str) -> list[str]:
        return [part.value for part in parts if part.kind == kind]

    if hosts := values("hosts"):
        options.hosts = ",".join(filter(None, [options.hosts, *hosts]))
    if (paths := values("default hostfile")) and options.hosts is None and options.hostfile is None:
        options.hostfile = paths[-1]
    if arguments := values("ssh argument"):
        options.ssh = [*(options.ssh or ["ssh"]), *arguments]
    for unit in values("rank by"):
        if (unit == "node") != (options.map_by == "node"):
            raise ValueError(f"-rank-by {unit} is not supported with this mapping: {_NUMBERING}")
    if (ignored := values("several cores")) and options.bind_to == "core":
        options.bind_to = None  # it would keep all the threads of a rank on one core
        ignored.append("--bind-to core")
    return ignored


def notice_on_program(words: list[str]) -> str | None:
    """For mpirun, a colon begins another program."""
    if any(word == ":" and re.fullmatch(r"--?(n|np|host|H)", after) for word, after in pairwise(words)):
        return f"the words from ':' on go to the program as its arguments: {_ONE_PROGRAM}."
    return None
