"""Reductions by the user's function. The inputs are only gathered, and each rank that has a result folds them."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._engine.interface import Array
from ..arguments import check_function, check_rank
from ..data.arrays import Out, as_input, like
from ..data.type_headers import show
from .labels import Label, label_of
from .routes import Content, Yield

if TYPE_CHECKING:
    from .context import Context, Then


def by_function(
    context: "Context",
    kind: str,
    x: Any,
    op: Callable[[Array, Array], Any],
    root: Any,
    out: Any,
    async_op: Any,
    label: Label | None = None,
    then: "Then | None" = None,
    fills_out: bool = False,
) -> Any:
    rank, size = context.planner.layout.rank, context.planner.layout.size
    root, source = check_rank(root, "root", size), as_input(x)
    check_function(op, source.size)
    route = context.planner.route(kind, kind, Content.ARRAYS, False, root)
    shape, target = route.result_shape(source.shape), None
    if route.yields is not Yield.NOTHING:
        target = Out(like(x, np.empty(shape, source.dtype)) if out is None else out).require(source.dtype, shape)
    shown = label or label_of(kind, source.dtype, source.shape, op, root)
    begun = False

    def fold(stack: Array) -> Any:
        nonlocal begun
        if target is None:
            return None
        if begun:
            raise RuntimeError(f"{shown.text} has no result: op was interrupted, and may have changed its inputs")
        begun = True
        inputs = {"scan": rank + 1, "exclusive scan": rank}.get(kind, size)
        result = reduce(_keeping_dtype_and_shape(op), (stack[each, ...] for each in range(inputs)))
        result = target.fill(np.split(result, size)[rank] if kind == "reduce_scatter" else result)
        return then(result) if then else result

    gather = "gather" if kind == "reduce" else "all_gather"
    return context.collective(gather, source[None], "", root, None, async_op, shown, fold, fills_out or out is not None)


def _keeping_dtype_and_shape(op: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Array]:
    def checked(a: Array, b: Array) -> Array:
        result = np.asarray(op(a, b))
        if result.dtype != b.dtype or result.shape != b.shape:
            given, wanted = show(result.dtype, result.shape), show(b.dtype, b.shape)
            raise ValueError(f"op returned {given}, but it must keep the dtype and shape of its arguments, {wanted}")
        return result

    return checked
