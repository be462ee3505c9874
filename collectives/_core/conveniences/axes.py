"""Collectives along other axes than the first, and on blocks of uneven lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..arguments import check_axis, check_integer, check_op, check_rank
from ..arrays import Out, as_input, like
from ..collective_calls import CollectiveCalls
from ..descriptions import Shape, show
from ..planning import Label, label_of
from ..requests import Request


def gather(calls: CollectiveCalls, name: str, x: Any, root: Any, axis: Any, uneven: bool, out: Any) -> Request:
    """`name` is gather or all_gather."""
    source, root = as_input(x), check_rank(root, "root", calls.size)
    axis = check_axis(axis, "axis", max(source.ndim, 1))
    if not (axis or uneven):
        return calls.start(name, x, "", root, out)
    receives = name == "all_gather" or calls.rank == root
    target = Out(out) if receives and out is not None else None
    label = _along(label_of(name, source.dtype, source.shape, "", root), axis, uneven)

    if not uneven:
        if target:
            target.require(source.dtype, _with_length(source.shape, axis, calls.size * source.shape[axis]))
        request = calls.start(name, source[None], "", root, None, label)
        return request._then(lambda stack: _join(stack, axis, x, target) if receives else None)

    source = np.atleast_1d(source)
    label.terms["shape"] = str(_with_length(source.shape, axis, 0))
    if target:  # all but its length can be checked now
        target.require(source.dtype, _with_length(source.shape, axis, sum(target.buffer.shape[axis : axis + 1])))

    def join(pieces: list[Array]) -> Any:
        shape = _with_length(source.shape, axis, sum(piece.shape[axis] for piece in pieces))
        if target and not target.fits(source.dtype, shape):
            raise request._misfit(f"out is {target}, but the pieces make {show(source.dtype, shape)}.")
        return _join(pieces, axis, x, target)

    request = calls.start_on_blocks(name, name, source, root, label)
    return request._then(join) if receives else request


def scatter(calls: CollectiveCalls, x: Any, root: Any, axis: Any, uneven: bool, out: Any) -> Request:
    # Only the root knows how many axes there are, so the ranks must spell `axis` alike.
    root, axis = check_rank(root, "root", calls.size), check_integer(axis, "axis")
    if calls.rank != root:
        blocks, label = None, label_of("scatter", None, (), "", root)
    else:
        source = as_input(x)
        blocks = _cut("scatter", source, check_axis(axis, "axis", source.ndim), calls.size, uneven)
        label = label_of("scatter", source.dtype, source.shape, "", root)
    target = None if out is None else Out(out)
    if target and blocks:
        target.require(blocks[root].dtype, blocks[root].shape)

    def deliver(block: Array) -> Any:
        if target and not target.fits(block.dtype, block.shape):
            raise request._misfit(f"out is {target}, but the root sent {show(block.dtype, block.shape)}.")
        return target.fill(block) if target else like(x, block)

    request = calls.start_on_blocks("scatter", "scatter", blocks, root, _along(label, axis, uneven))
    return request._then(deliver)


def reduce_scatter(calls: CollectiveCalls, x: Any, op: Any, axis: Any, uneven: bool, out: Any) -> Request:
    source = as_input(x)
    check_op(op, source.dtype)
    axis = check_axis(axis, "axis", source.ndim)
    if not (axis or uneven):
        return calls.start("reduce_scatter", x, op, 0, out)
    blocks = _cut("reduce_scatter", source, axis, calls.size, uneven)
    shape = blocks[calls.rank].shape
    target = None if out is None else Out(out).require(source.dtype, shape)
    label = _along(label_of("reduce_scatter", source.dtype, source.shape, op, 0), axis, uneven)

    def deliver(block: Array) -> Any:
        return target.fill(block) if target else like(x, np.ascontiguousarray(block))

    if callable(op):  # a function is promised the whole arrays
        request = calls.start("all_reduce", source, op, 0, None, label)
        return request._then(lambda whole: deliver(np.array_split(whole, calls.size, axis)[calls.rank]))

    rows = np.zeros((calls.size, blocks[0].size), source.dtype)  # the first block is the longest
    for row, block in zip(rows, blocks, strict=True):
        row[: block.size].reshape(block.shape)[...] = block
    count = blocks[calls.rank].size
    request = calls.start("reduce_scatter", rows, op, 0, None, label)
    return request._then(lambda mine: deliver(mine[0, :count].reshape(shape)))


def all_to_all(calls: CollectiveCalls, x: Any, split_axis: Any, concat_axis: Any, out: Any) -> Request:
    source = as_input(x)
    split_axis = check_axis(split_axis, "split_axis", source.ndim)
    concat_axis = check_axis(concat_axis, "concat_axis", source.ndim)
    if not (split_axis or concat_axis):
        return calls.start("all_to_all", x, "", 0, out)
    blocks = _cut("all_to_all", source, split_axis, calls.size, uneven=False)
    shape = blocks[0].shape
    joined = _with_length(shape, concat_axis, calls.size * shape[concat_axis])
    target = None if out is None else Out(out).require(source.dtype, joined)
    label = label_of("all_to_all", source.dtype, source.shape, "", 0)
    label = label.extended(f"split_axis={split_axis}, concat_axis={concat_axis}", axis=str((split_axis, concat_axis)))
    stack = np.stack(blocks, out=np.empty((calls.size, *shape), source.dtype))
    return calls.start("all_to_all", stack, "", 0, None, label)._then(lambda got: _join(got, concat_axis, x, target))


def _along(label: Label, axis: int, uneven: bool) -> Label:
    return label.extended(f"axis={axis}{', uneven=True' if uneven else ''}", axis=str((axis, bool(uneven))))


def _cut(name: str, source: Array, axis: int, count: int, uneven: bool) -> list[Array]:
    if not uneven and source.shape[axis] % count:
        raise ValueError(f"{name} cuts axis {axis} of x into {count} equal blocks, but x has the shape {source.shape}")
    return np.array_split(source, count, axis)


def _join(pieces: Sequence[Array] | Array, axis: int, x: Any, target: Out | None) -> Any:
    # Left to itself, numpy would pick the memory order, and repack a structured dtype.
    shape = _with_length(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    joined = np.concatenate(pieces, axis, out=target.buffer if target else np.empty(shape, pieces[0].dtype))
    return target.deliver() if target else like(x, joined)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
