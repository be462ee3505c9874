"""The command `collectives run`."""

import os
from collections.abc import Sequence

from collectives import __version__

from ._head import lead
from ._options import Options, Parser, parse
from ._plan import describe, make_plan
from ._processes import allow_descriptors
from ._station import Station

_USAGE = "collectives run [options] (SCRIPT.py | -m MODULE | PROGRAM) [its arguments]"
_DESCRIPTION = """\
Start a program on several ranks. Everything after the program's name is the program's.

  collectives run -n 4 train.py --lr 0.1
  collectives run -n 4 -m pytest test_x.py
  collectives run --hosts a:4,b:4 train.py"""


def main(arguments: Sequence[str]) -> int:
    parser = Parser(_USAGE, _DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"collectives {__version__}")
    return launch(parse(parser, arguments))


def launch(options: Options) -> int:
    """Run `options.program` as a job, and give its exit status. A process can do this only once."""
    plan = make_plan(options)
    if options.dry_run:
        print(describe(plan, options), flush=True)
        return 0
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a socket would take the place of a closed stream
        os.set_inheritable(fd, True)
    os.close(fd)
    allow_descriptors(sum(count for _, count in plan.hosts) * options.nnodes)
    if options.nnodes == 1:
        return lead(Station(options, plan, os.urandom(32).hex()))

    from ._nodes import follow
    from ._token import find_token

    station = Station(options, plan, find_token(options))
    return follow(station) if options.node_rank else lead(station)
