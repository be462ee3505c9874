"""The command `collectives bench`."""

import json
import re
import sys
from collections.abc import Sequence
from functools import partial

from collectives._bench.calls import CALLS, DTYPES, UNITS
from collectives._control.settings import seconds

from .._cli.options import FLAGS, Flag, one_of
from .._cli.parser import Parser, parse
from .run import launch

_USAGE = "collectives bench [options]"
_DESCRIPTION = """\
Measure latency and bus bandwidth, as nccl-tests defines them, and check the results. With no -n, on 2 ranks.

  collectives bench -n 4
  collectives bench --hosts a:4,b:4 --calls all_reduce --sizes 1K,1M,64M --plot speed.png"""
_LARGEST_SIZE = 64 << 30


def parse_sizes(text: str) -> list[int]:
    return sorted(set(map(_size, text.split(","))))


def parse_calls(text: str) -> list[str]:
    return [one_of(list(CALLS), name.strip()) for name in text.split(",")]


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}) ?(?:([KMG])(?:I?B)?|B)?", text.strip().upper())
    nbytes = int(match[1]) * UNITS[f"{match[2]}iB" if match[2] else "B"] if match else 0
    if not 0 < nbytes <= _LARGEST_SIZE:
        raise ValueError(f"{text!r} is not a size from 1 to 64G, such as 16, 4K or 1M")
    return nbytes


# fmt: off
_OWN_FLAGS = [
    Flag("--calls", "A,B", parse_calls, f"of {', '.join(CALLS)} (default: all)", tuple(CALLS)),
    Flag("--sizes", "A,B", parse_sizes, "in bytes, or with K, M or G (default: 16,256,4K,64K,1M,16M)",
         tuple(16**power for power in range(1, 7))),
    Flag("--dtype", "NAME", partial(one_of, DTYPES), f"of {', '.join(DTYPES)} (default: float32)", "float32"),
    Flag("--seconds", "SECONDS", seconds, "roughly the time for each call and size (default: %(default)g)", 0.1),
    Flag("--json", "[FILE]", str, "also write the results as JSON; with no FILE, to standard output"),
    Flag("--plot", "FILE", str, "also draw them, as .png, .svg or .pdf; needs matplotlib"),
]
# fmt: on


def main(arguments: Sequence[str]) -> int:
    parser = Parser(_USAGE, _DESCRIPTION)
    options = parse(parser, _with_json_file(arguments), {"what to measure": _OWN_FLAGS, **FLAGS})
    if options.program or options.module:
        parser.error(f"bench runs no program, but got {[*options.program, '-m'][0]!r}")
    if not (options.n or options.role or options.hostfile or options.hosts or options.nproc_per_node):
        options.n = 2 if options.nnodes == 1 else None
    own = {name: getattr(options, name) for name in (flag.name.removeprefix("--") for flag in _OWN_FLAGS)}
    own["terminal"] = options.json != "-" and not options.tag_output and bool(sys.stdout and sys.stdout.isatty())
    # With -P, the files in the user's folder hide no module, and a clone does not hide the installed extension.
    options.program = [sys.executable, "-P", "-m", "collectives._bench", json.dumps(own)]
    return launch(options)


def _with_json_file(arguments: Sequence[str]) -> list[str]:
    """Spell a bare --json out."""
    following = [*arguments[1:], "--"]
    return [
        "--json=-" if word == "--json" and after.startswith("-") and after != "-" else word
        for word, after in zip(arguments, following, strict=False)
    ]
