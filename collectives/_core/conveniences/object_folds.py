"""Reductions of objects: they are gathered, and each rank that has a result folds them."""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

from ..arguments import check_rank, refuse_reducer
from ..entry.context import Context
from ..entry.labels import Label, name_of_op
from ..entry.routes import Content


def reduce_objects(context: Context, name: str, kind: str, x: Any, op: Callable[[Any, Any], Any], root: Any) -> Any:
    if not callable(op):
        raise TypeError(f"op must be a function of two objects, such as operator.add or max, not {op!r}")
    refuse_reducer(op, "a function of two objects, such as operator.add or max")
    root = check_rank(root, "root", context.planner.layout.size)

    def fold(objects: list[Any] | None) -> Any:
        return None if objects is None else reduce(op, objects)

    return context.blocks(name, kind, Content.OBJECTS, x, root, None, False, _label(name, name_of_op(op), root), fold)


@lru_cache(64)
def _label(name: str, op: str, root: int) -> Label:
    label = Label(f"{name}({op})", {"call": name, "op": op})
    return label.extended(f"root {root}", root=str(root)) if name == "reduce_object" else label
