"""Turns options into a plan: what runs, and how many ranks on which host. It looks nothing up."""

import socket
import sys
from typing import NamedTuple, NoReturn

from collectives import _aliases
from collectives._control.addresses import is_loopback
from collectives._control.job import MAX_RANKS

from .._errors import USAGE, LaunchError
from .options import Options


class Plan(NamedTuple):
    command: list[str]
    script: str | None  # the file that Python is to run, if any
    hosts: list[tuple[str, int]]  # those that this launcher starts, each with its number of ranks
    by_ssh: frozenset[str]
    aliases: list[str]


def make_plan(options: Options) -> Plan:
    roles = [role for role, _ in options.role]
    if len(set(roles)) < len(roles):
        _refuse("--role names a role twice")
    if roles and options.n:
        _refuse("-n means workers alone: with --role, count them as --role MS_WORKER=N")
    size = _wanted(options)
    if size and size > MAX_RANKS:
        _refuse(f"the roles add up to {size} ranks, and a job has at most {MAX_RANKS}")
    if options.node_rank >= options.nnodes:
        _refuse(f"--node-rank counts from 0, so it must be less than --nnodes, which is {options.nnodes}")

    if options.master_addr:  # it may bring its port along
        options.master_port = options.master_port or options.master_addr[1]

    by_ssh: frozenset[str] = frozenset()
    if options.hostfile is not None or options.hosts is not None:
        hosts = _listed_hosts(options, size)
        by_ssh = frozenset(host for host, _ in hosts if not _is_here(host, options))
    elif options.nnodes > 1 and size and not options.nproc_per_node:
        _refuse("with --nnodes, say how many ranks this node starts: --nproc-per-node N")
    elif count := options.nproc_per_node or size or int(options.nnodes > 1):
        hosts = [("localhost", count)]
    else:
        _refuse("say how many ranks to start: -n N, before the program's name")
    if options.nnodes == 1:
        check_size(options, sum(count for _, count in hosts))
    aliases = list(dict.fromkeys([*getattr(options, "as"), *_aliases.active()]))  # a job within a job inherits them
    return Plan(*_command(options), hosts, by_ssh, aliases)


def check_size(options: Options, size: int) -> None:
    if (wanted := _wanted(options)) not in (None, size):
        _refuse(f"{'--role' if options.role else '-n'} asks for {wanted} ranks, but --nproc-per-node makes {size}")
    if size > MAX_RANKS:
        _refuse(f"the nodes have {size} ranks, and a job has at most {MAX_RANKS}")
    if (options.min_ranks or 0) > size:
        _refuse(f"--min-ranks is {options.min_ranks}, but the job has only {size}")


def describe(plan: Plan, options: Options) -> str:
    """The text of --dry-run."""
    if options.nnodes > 1:
        count = plan.hosts[0][1]
        ranks = f"{count} rank{'s' * (count > 1)}"
        return f"node {options.node_rank} of {options.nnodes}: {ranks}, numbered once all nodes meet"
    places = [(host, local) for host, count in plan.hosts for local in range(count)]
    roles = [f"  {role} {index}" for role, count in options.role for index in range(count)] or [""] * len(places)
    digits, width = len(str(len(places) - 1)), max(len(host) for host, _ in plan.hosts)
    return "\n".join(
        f"rank {rank:<{digits}}  {host:<{width}}  local rank {local}{roles[rank]}"
        for rank, (host, local) in enumerate(places)
    )


def _wanted(options: Options) -> int | None:
    return options.n or sum(count for _, count in options.role) or None


def _listed_hosts(options: Options, size: int | None) -> list[tuple[str, int]]:
    from .hostfile import first_slots, parse_hosts, read_hostfile

    if options.hostfile is not None and options.hosts is not None:
        _refuse("give --hostfile or --hosts, not both")
    if options.nnodes > 1 or options.nproc_per_node:
        _refuse("a list of hosts says how many ranks each has: leave out --nnodes and --nproc-per-node")
    try:
        hosts = parse_hosts(options.hosts) if options.hostfile is None else read_hostfile(options.hostfile)
        return first_slots(hosts, size) if size else hosts
    except ValueError as error:
        _refuse(str(error))


def _is_here(host: str, options: Options) -> bool:
    """With a command of the user's own, such as `ssh -p 2222`, localhost may lead elsewhere."""
    return host.lower() == socket.gethostname().lower() or (is_loopback(host) and options.ssh is None)


def _command(options: Options) -> tuple[list[str], str | None]:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if words and words[0].startswith("-m") and words[0] != "-m":
        words = ["-m", words[0][2:], *words[1:]]
    if words in ([], ["-m"], [""]):
        if options.dry_run:
            return [], None
        _refuse("say what to run: a .py file, -m MODULE, or any other program")
    script = words[0] if words[0].endswith(".py") else None
    return [sys.executable, *words] if script or words[0] == "-m" else words, script


def _refuse(text: str) -> NoReturn:
    raise LaunchError(text, USAGE)
