"""Writes each compiled graph to files, after `set_context(save_graphs=True)`."""

import os
from itertools import count
from pathlib import Path

from ..basics.context import settings
from ..communication import groups
from ..ir.graph import Graph

_numbers = count()


def save(graph: Graph) -> None:
    if not settings["save_graphs"]:
        return
    rank = groups.world().everyone.rank if groups.is_started() else os.environ.get("RANK", 0)
    folder, name = Path(settings["save_graphs_path"], f"rank_{rank}"), f"graph_{next(_numbers)}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.ir").write_text(f"{graph}\n", encoding="utf-8")
    (folder / f"{name}.dot").write_text(graph.to_dot(), encoding="utf-8")
