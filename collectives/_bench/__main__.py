"""One rank of `collectives bench`. Its argument is the command's own options, as JSON. Rank 0 does all the writing."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from .. import __version__
from .._control.addresses import host_identity
from .calls import CALLS
from .results import Result, Table, as_json, plot
from .timing import Collectives, WrongResultError, dtype_named, input_length, measure

_STANDARD_OUTPUT = "-"
_USAGE_STATUS = 2


def main(options: dict[str, Any]) -> int:
    library = Collectives()
    world, leads = library.world, library.rank == 0
    if obstacle := world.broadcast_object(leads and _obstacle(options)):
        if leads:
            print(f"collectives: {obstacle}", file=sys.stderr, flush=True)
        world.barrier()
        return _USAGE_STATUS * leads

    hosts = len(set(world.all_gather_object(host_identity())))
    job = {"version": __version__, "ranks": world.size, "hosts": hosts}
    job |= {"transport": world.transport, "dtype": options["dtype"]}
    table = Table(sys.stderr if options["json"] == _STANDARD_OUTPUT else sys.stdout, options["terminal"], shown=leads)
    table.begin(job)
    dtype, cells, found = dtype_named(options["dtype"]), _cells(options, world.size), []
    for number, ((call, nbytes), length) in enumerate(cells.items(), 1):
        table.announce(number, len(cells), call, nbytes)
        found.append(Result.of(call, nbytes, measure(library, call, length, dtype, options["seconds"]), world.size))
        world.barrier()  # no row says "correct" before every rank has checked
        table.add(found[-1])

    if leads and options["json"] == _STANDARD_OUTPUT:
        print(as_json(job, found))
    elif leads and options["json"]:
        Path(options["json"]).write_text(as_json(job, found) + "\n")
    if leads and options["plot"]:
        plot(job, found, options["plot"])
    return 0


def _cells(options: dict[str, Any], ranks: int) -> dict[tuple[str, int], int]:
    """The length of the input, for each call and each size that it can really have."""
    dtype, cells = dtype_named(options["dtype"]), {}
    for call in options["calls"]:
        parts = ranks if CALLS[call].joins else 1
        for nbytes in options["sizes"]:
            length = 0 if call == "barrier" else input_length(call, nbytes // parts, dtype, ranks)
            cells[call, length * parts * dtype.itemsize] = length
    return cells


def _obstacle(options: dict[str, Any]) -> str:
    """What would otherwise show only after all the measuring."""
    for flag in ("json", "plot"):
        if options[flag] and (flag, options[flag]) != ("json", _STANDARD_OUTPUT):
            path = Path(options[flag])
            if path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/.", os.W_OK):
                return f"--{flag}: cannot write the file {options[flag]!r}"
    try:
        dtype_named(options["dtype"])
        if options["plot"]:
            from matplotlib.backend_bases import FigureCanvasBase

            formats = FigureCanvasBase.get_supported_filetypes()
            if Path(options["plot"]).suffix[1:].lower() not in formats:
                return f"--plot: the file's name must end in one of {', '.join(f'.{name}' for name in formats)}"
    except ImportError as error:
        package = str(error.name).partition(".")[0]
        return f"these options need the package {package}: pip install {package}"
    return ""


if __name__ == "__main__":
    try:
        sys.exit(main(json.loads(sys.argv[1])))
    except (WrongResultError, MemoryError) as error:
        sys.exit(f"collectives: {error}")
