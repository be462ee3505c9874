"""Turns options into the specification of a job: what runs, and how many ranks on which host."""

import sys
from typing import NamedTuple, NoReturn

from collectives._control.aliases import active
from collectives._control.job import MAX_RANKS

from .._errors import USAGE, LaunchError
from .hostfile import parse_hosts, read_hostfile
from .options import Options
from .placement import count_ranks, deal, join_own_names

_RDZV_PORT = 29400


class HostSpec(NamedTuple):
    name: str
    ranks: int
    by_ssh: bool = False
    port: int | None = None  # ssh's

    @property
    def label(self) -> str:
        return f"{self.name} (port {self.port})" if self.port else self.name


class JobSpec(NamedTuple):
    command: list[str]
    script: str | None  # the file that Python is to run, if any
    hosts: list[HostSpec]  # those that this launcher starts
    aliases: list[str]


def make_spec(options: Options) -> JobSpec:
    roles = [role for role, _ in options.role]
    if len(set(roles)) < len(roles):
        _refuse("--role names a role twice")
    if roles and options.n:
        _refuse("-n means workers alone: with --role, count them as --role MS_WORKER=N")
    size = _wanted(options)
    if size and size > MAX_RANKS:
        _refuse(f"the roles add up to {size} ranks, and a job has at most {MAX_RANKS}")
    _settle_meeting(options)
    if options.hostfile is not None or options.hosts is not None:
        hosts = _listed_hosts(options, size)
    elif options.nnodes > 1 and size and not options.nproc_per_node:
        _refuse("with --nnodes, say how many ranks this node starts: --nproc-per-node N")
    elif count := options.nproc_per_node or size or int(options.nnodes > 1 or _is_for_torchrun(options)):
        hosts = [HostSpec("localhost", count)]
    else:
        _refuse("say how many ranks to start: -n N, before the program's name")
    if options.nnodes == 1:
        check_size(options, sum(host.ranks for host in hosts))
    aliases = list(dict.fromkeys([*getattr(options, "as"), *active()]))  # a job within a job inherits them
    return JobSpec(*_command(options), hosts, aliases)


def check_size(options: Options, size: int) -> None:
    if (wanted := _wanted(options)) not in (None, size):
        _refuse(f"{'--role' if options.role else '-n'} asks for {wanted} ranks, but --nproc-per-node makes {size}")
    if size > MAX_RANKS:
        _refuse(f"the nodes have {size} ranks, and a job has at most {MAX_RANKS}")
    if (options.min_ranks or 0) > size:
        _refuse(f"--min-ranks is {options.min_ranks}, but the job has only {size}")


def describe(spec: JobSpec, options: Options) -> str:
    """The text of --dry-run."""
    if options.nnodes > 1:
        count = spec.hosts[0].ranks
        ranks = f"{count} rank{'s' * (count > 1)}"
        node = "one node" if options.node_rank is None else f"node {options.node_rank}"
        return f"{node} of {options.nnodes}: {ranks}, numbered once all nodes meet"
    dealt = zip(spec.hosts, deal([host.ranks for host in spec.hosts], options), strict=True)
    places = sorted((rank, host.label, local) for host, ranks in dealt for local, rank in enumerate(ranks))
    roles = [f"  {role} {index}" for role, count in options.role for index in range(count)] or [""] * len(places)
    digits, width = len(str(len(places) - 1)), max(len(host.label) for host in spec.hosts)
    return "\n".join(
        f"rank {rank:<{digits}}  {host:<{width}}  local rank {local}{roles[rank]}" for rank, host, local in places
    )


def _wanted(options: Options) -> int | None:
    return options.n or sum(count for _, count in options.role) or None


def _is_for_torchrun(options: Options) -> bool:
    """It starts one rank unless told otherwise."""
    return bool(options.standalone or options.rdzv_endpoint or options.rdzv_backend)


def _settle_meeting(options: Options) -> None:
    """Reduce torchrun's two ways of meeting to a master and a node rank, which is None if node 0 is to choose it."""
    if options.standalone and options.nnodes > 1:
        _refuse("--standalone means one node: leave it out, or leave out --nnodes")
    if options.rdzv_endpoint and options.nnodes > 1:
        options.master_addr, options.master_port = options.rdzv_endpoint, options.rdzv_endpoint[1]
        if options.master_port == 0:
            _refuse("--rdzv-endpoint needs a port that the other nodes know, so it cannot be 0")
        options.master_port = options.master_port or _RDZV_PORT
    else:
        options.node_rank = options.node_rank or 0
    if (options.node_rank or 0) >= options.nnodes:
        _refuse(f"--node-rank counts from 0, so it must be less than --nnodes, which is {options.nnodes}")
    if options.master_addr:  # it may bring its port along
        options.master_port = options.master_port or options.master_addr[1]


def _listed_hosts(options: Options, size: int | None) -> list[HostSpec]:
    if options.hostfile is not None and options.hosts is not None:
        _refuse("give --hostfile or --hosts, not both")
    if options.nnodes > 1:
        _refuse("with a list of hosts, this launcher starts them all: leave out --nnodes")
    try:
        listed = parse_hosts(options.hosts) if options.hostfile is None else read_hostfile(options.hostfile)
        listed, own = join_own_names(listed, options)
        counts = count_ranks(listed, size, options)
    except ValueError as error:
        _refuse(str(error))
    return [
        HostSpec(host.name, count, index != own, host.port)
        for index, (host, count) in enumerate(zip(listed, counts, strict=True))
        if count
    ]


def _command(options: Options) -> tuple[list[str], str | None]:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if options.module:
        words = ["-m", *words]
    elif words and words[0].startswith("-m") and words[0] != "-m":
        words = ["-m", words[0][2:], *words[1:]]
    if words in ([], ["-m"], [""]):
        if options.dry_run:
            return [], None
        _refuse("say what to run: a .py file, -m MODULE, or any other program")
    script = words[0] if words[0].endswith(".py") else None
    return [sys.executable, *words] if script or words[0] == "-m" else words, script


def _refuse(text: str) -> NoReturn:
    raise LaunchError(text, USAGE)
