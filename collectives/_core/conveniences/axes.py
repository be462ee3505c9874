"""Collectives along other axes than the first, and on blocks of uneven lengths."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..arguments import check_axis, check_integer, check_op, check_rank
from ..data.arrays import Out, as_input, like
from ..data.type_headers import Shape, show
from ..entry.context import Context
from ..entry.elements import Element, element_of
from ..entry.labels import Label, along, label_of, name_of_op
from ..entry.request_state import OutMismatch
from ..entry.routes import Content

_CACHED_LABELS = 128


def gather(context: Context, kind: str, x: Any, root: Any, axis: Any, uneven: bool, out: Any, async_op: Any) -> Any:
    """`kind` is gather or all_gather."""
    layout = context.planner.layout
    source, root = as_input(x), check_rank(root, "root", layout.size)
    axis = check_axis(axis, "axis", max(source.ndim, 1))
    if not axis:
        return context.collective(f"uneven {kind}" if uneven else kind, x, "", root, out, async_op)
    receives = kind == "all_gather" or layout.rank == root
    target = Out(out) if receives and out is not None else None
    label = _label(kind, element_of(source.dtype), source.shape, "", root, axis, bool(uneven))
    if target:  # of uneven pieces, all but their length can be checked now
        length = sum(target.buffer.shape[axis : axis + 1]) if uneven else layout.size * source.shape[axis]
        target.require(source.dtype, _with_length(source.shape, axis, length))

    def join(pieces: list[Array] | None) -> Any:
        return None if pieces is None else _join(pieces, axis, x, target)

    if uneven:
        return context.blocks(kind, kind, Content.ARRAYS, source, root, None, async_op, label, join, bool(target))
    return context.collective(kind, source[None], "", root, None, async_op, label, join, bool(target))


def scatter(context: Context, x: Any, root: Any, axis: Any, uneven: bool, out: Any, async_op: Any) -> Any:
    # Only the root knows how many axes there are, so the ranks must spell `axis` alike.
    layout = context.planner.layout
    root, axis = check_rank(root, "root", layout.size), check_integer(axis, "axis")
    blocks, label = None, _label("scatter", None, (), "", root, axis, bool(uneven))
    if layout.rank == root:
        source = as_input(x)
        blocks = _cut("scatter", source, check_axis(axis, "axis", source.ndim), layout.size, uneven)
        label = _label("scatter", element_of(source.dtype), source.shape, "", root, axis, bool(uneven))
        if out is not None:
            Out(out).require(source.dtype, blocks[root].shape)
    then = None if out is not None else lambda block: like(x, block)
    return context.blocks("scatter", "scatter", Content.ARRAYS, blocks, root, out, async_op, label, then)


def reduce_scatter(context: Context, x: Any, op: Any, axis: Any, uneven: bool, out: Any, async_op: Any) -> Any:
    rank, size, source = context.planner.layout.rank, context.planner.layout.size, as_input(x)
    check_op(op, source.dtype)
    axis = check_axis(axis, "axis", source.ndim)
    if not (axis or uneven):
        return context.collective("reduce_scatter", x, op, 0, out, async_op)
    blocks = _cut("reduce_scatter", source, axis, size, uneven)
    shape, count = blocks[rank].shape, blocks[rank].size
    target = None if out is None else Out(out).require(source.dtype, shape)
    label = _label("reduce_scatter", element_of(source.dtype), source.shape, name_of_op(op), 0, axis, bool(uneven))

    def deliver(reduced: Array) -> Any:
        block = np.array_split(reduced, size, axis)[rank] if callable(op) else reduced[0, :count].reshape(shape)
        return target.fill(block) if target else like(x, np.ascontiguousarray(block))

    if callable(op):  # a function is promised the whole arrays
        return context.collective("all_reduce", source, op, 0, None, async_op, label, deliver, bool(target))
    rows = np.zeros((size, blocks[0].size), source.dtype)  # the first block is the longest
    for row, block in zip(rows, blocks, strict=True):
        row[: block.size].reshape(block.shape)[...] = block
    return context.collective("reduce_scatter", rows, op, 0, None, async_op, label, deliver, bool(target))


def all_to_all(context: Context, x: Any, split_axis: Any, concat_axis: Any, out: Any, async_op: Any) -> Any:
    size, source = context.planner.layout.size, as_input(x)
    split_axis = check_axis(split_axis, "split_axis", source.ndim)
    concat_axis = check_axis(concat_axis, "concat_axis", source.ndim)
    if not (split_axis or concat_axis):
        return context.collective("all_to_all", x, "", 0, out, async_op)
    blocks = _cut("all_to_all", source, split_axis, size, uneven=False)
    shape = blocks[0].shape
    joined = _with_length(shape, concat_axis, size * shape[concat_axis])
    target = None if out is None else Out(out).require(source.dtype, joined)
    label = _label_of_all_to_all(element_of(source.dtype), source.shape, split_axis, concat_axis)
    stack = np.stack(blocks, out=np.empty((size, *shape), source.dtype))

    def join(pieces: Array) -> Any:
        return _join(pieces, concat_axis, x, target)

    return context.collective("all_to_all", stack, "", 0, None, async_op, label, join, bool(target))


@lru_cache(_CACHED_LABELS)
def _label(kind: str, element: Element | None, shape: Shape, op: str, root: int, axis: int, uneven: bool) -> Label:
    label = label_of(kind, element.dtype if element else None, shape, op, root)
    return along(label, axis, uneven, shape if uneven and kind in ("gather", "all_gather") else None)


@lru_cache(_CACHED_LABELS)
def _label_of_all_to_all(element: Element, shape: Shape, split_axis: int, concat_axis: int) -> Label:
    label = label_of("all_to_all", element.dtype, shape, "", 0)
    return label.extended(f"split_axis={split_axis}, concat_axis={concat_axis}", axis=str((split_axis, concat_axis)))


def _cut(name: str, source: Array, axis: int, count: int, uneven: bool) -> list[Array]:
    if not uneven and source.shape[axis] % count:
        raise ValueError(f"{name} cuts axis {axis} of x into {count} equal blocks, but x has the shape {source.shape}")
    return np.array_split(source, count, axis)


def _join(pieces: Sequence[Array] | Array, axis: int, x: Any, target: Out | None) -> Any:
    # Left to itself, numpy would pick the memory order, and repack a structured dtype.
    shape = _with_length(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    if target and not target.fits(pieces[0].dtype, shape):
        raise OutMismatch(f"out is {target}, but the pieces make {show(pieces[0].dtype, shape)}.")
    joined = np.concatenate(pieces, axis, out=target.buffer if target else np.empty(shape, pieces[0].dtype))
    return target.deliver() if target else like(x, joined)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
