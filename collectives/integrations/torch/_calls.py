"""Turns each of torch's calls into calls of a Group, and checks its arguments. Nothing starts here."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ... import Group, MismatchError
from ._arguments import Array, joined_shape, one_each, readable, require_joined, shown, split, writable
from ._internals import call_site, check_op, revoke

Tensors = Sequence[Any]
Shape = tuple[int, ...]
Call = tuple[Callable[..., Any], Callable[[Any], None] | None]
"""What starts a call, and what then delivers its result to where the Group could not write it."""


class Calls:
    def __init__(self, group: Group, any_shape: bool) -> None:
        """With `any_shape`, tensors travel flat, so that ranks must agree only on dtype and number of elements."""
        self._group, self._rank, self._size, self._any_shape = group, group.rank, group.size, any_shape

    # Reductions.

    def all_reduce(self, tensor: Any, op: str) -> Call:
        out = writable(tensor, "the tensor")
        x = self.as_sent(out)
        return self._reducing(out, x.shape, self._group.all_reduce, x, op)

    def all_reduce_each(self, tensors: Tensors, op: str) -> list[Call]:
        for tensor in tensors:
            _require_op(op, writable(tensor, "the tensor"))
        return [self.all_reduce(tensor, op) for tensor in tensors]

    def reduce(self, tensor: Any, op: str, root: int) -> Call:
        out = writable(tensor, "the tensor")
        x = self.as_sent(out)
        return self._reducing(out, x.shape, partial(self._group.reduce, root=root), x, op)

    def reduce_scatter(self, output: Any, inputs: Tensors, op: str) -> list[Call]:
        out, blocks = writable(output), self._blocks(inputs, "input_list")
        self._require_like(out, [blocks[self._rank]], "input_list")
        shape = blocks[self._rank].shape
        if self._all_alike(blocks):
            return [self._reducing(out, shape or (1,), self._group.reduce_scatter, _join(blocks), op)]
        return [
            self._reducing(out, shape, partial(self._group.reduce, root=root), x, op) for root, x in enumerate(blocks)
        ]

    def reduce_scatter_single(self, output: Any, input: Any, op: str) -> Call:
        out, x = writable(output), readable(input)
        require_joined(x, out, self._size, ("the input", "the output"))
        _require_op(op, x)
        shape = self._shape_of(out)
        joined = x.reshape(joined_shape(shape, self._size))
        return self._reducing(out, shape or (1,), self._group.reduce_scatter, joined, op)

    # Moves.

    def broadcast(self, tensor: Any, root: int) -> Call:
        if root == self._rank:
            x = self.as_sent(readable(tensor))
            return partial(self._group.broadcast, x, root, out=x if x.flags.c_contiguous else None), None
        out = writable(tensor, "the tensor")
        return _filling(out, self._shape_of(out), self._group.broadcast, None, root)

    def all_gather(self, outputs: Tensors, input: Any) -> Call:
        x, targets = self.as_sent(readable(input)), self._targets(outputs, "tensor_list")
        self._require_like(x, [targets[self._rank]], "tensor_list")
        if self._all_alike(targets):
            return partial(self._group.all_gather, x), partial(_deal_out, targets)
        return partial(self._group.all_gather_v, x), self._checking("all_gather", targets, self._any_shape)

    def all_gather_single(self, output: Any, input: Any) -> Call:
        out, x = writable(output), self.as_sent(readable(input))
        require_joined(out, x, self._size, ("the output", "the input"))
        return _filling(out, joined_shape(x.shape, self._size), self._group.all_gather, x)

    def gather(self, outputs: Tensors, input: Any, root: int) -> Call:
        x = self.as_sent(readable(input))
        if root != self._rank:
            return partial(self._group.gather, x, root), None
        targets = self._targets(outputs, "gather_list")
        self._require_like(x, targets, "gather_list")
        return partial(self._group.gather, x, root), partial(_deal_out, targets)

    def gather_single(self, output: Any, input: Any, root: int) -> Call:
        if root != self._rank:
            return self.gather([], input, root)
        out, x = writable(output), self.as_sent(readable(input))
        require_joined(out, x, self._size, ("the output", "the input"))
        return _filling(out, joined_shape(x.shape, self._size), self._group.gather, x, root)

    def scatter(self, output: Any, inputs: Tensors, root: int) -> Call:
        out, joined = writable(output), None
        if root == self._rank:
            blocks = self._blocks(inputs, "scatter_list")
            self._require_like(out, blocks, "scatter_list")
            joined = _join(blocks)
        return _filling(out, self._shape_of(out) or (1,), self._group.scatter, joined, root)

    def all_to_all(self, outputs: Tensors, inputs: Tensors) -> Call:
        targets, blocks = self._targets(outputs, "output_tensor_list"), self._blocks(inputs, "input_tensor_list")
        return partial(self._group.all_to_all_v, blocks), self._checking("all_to_all", targets, self._any_shape)

    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Sequence[int], input_splits: Sequence[int]
    ) -> Call:
        """Always on uneven blocks, since a rank with equal splits cannot know that the others have them too."""
        targets = split(writable(output), output_splits, "output_split_sizes", self._size)
        blocks = split(readable(input), input_splits, "input_split_sizes", self._size)
        return partial(self._group.all_to_all_v, blocks), self._checking("all_to_all_single", targets, any_shape=True)

    # Messages.

    def isend(self, tensor: Any, dest: int, tag: int) -> Call:
        return partial(self._group.isend, self.as_sent(readable(tensor)), dest, tag), None

    def irecv(self, tensor: Any, source: Any, tag: int) -> Call:
        out = writable(tensor, "the tensor")
        start, fill = _filling(out, self._shape_of(out), partial(self._group.irecv, status=True), source, tag)

        def deliver(received: Any) -> None:
            if received is None:  # closing a group withdraws its unmatched receives
                raise ValueError("the group was closed before irecv was done")
            if fill:
                fill(received)

        return start, deliver

    def _shape_of(self, array: Array) -> Shape:
        """The shape in which it travels."""
        return (array.size,) if self._any_shape else array.shape

    def as_sent(self, array: Array) -> Array:
        return array.reshape(-1) if self._any_shape and array.ndim != 1 else array

    def _blocks(self, tensors: Tensors, name: str) -> list[Array]:
        return [self.as_sent(readable(tensor)) for tensor in one_each(tensors, name, self._size)]

    def _targets(self, tensors: Tensors, name: str) -> list[Array]:
        return [writable(tensor) for tensor in one_each(tensors, name, self._size)]

    def _all_alike(self, arrays: Sequence[Array]) -> bool:
        return len({(array.dtype, self._shape_of(array)) for array in arrays}) == 1

    def _require_like(self, model: Array, arrays: Sequence[Array], name: str) -> None:
        for array in arrays:
            if not self._all_alike([model, array]):
                raise ValueError(f"{name} holds {shown(array)} where this call needs {shown(model)}")

    def _reducing(self, out: Array, shape: Shape, reduce: Callable[..., Any], x: Array, op: str) -> Call:
        if not _is_integer_mean(op, x):
            return _filling(out, shape, reduce, x, op)

        def deliver(total: Array | None) -> None:
            if total is not None:
                wide = total.astype(f"{total.dtype.kind}8").reshape(out.shape)
                out[...] = (wide - np.fmod(wide, self._size)) // self._size  # toward zero, as in NCCL

        return partial(reduce, x, _sum_for_avg), deliver

    def _checking(self, name: str, targets: Sequence[Array], any_shape: bool) -> Callable[[Any], None]:
        """The Group takes any block, so their delivery checks that each has the dtype and shape that is expected."""
        site = call_site()

        def deliver(blocks: Sequence[Array]) -> None:
            for sender, (target, block) in enumerate(zip(targets, blocks, strict=True)):
                fits = block.size == target.size if any_shape else block.shape == target.shape
                if block.dtype != target.dtype or not fits:
                    advice = (
                        "Each output must have the size and dtype of what its rank sends. Exchange the sizes first."
                    )
                    raise_mismatch(self._group, sender, shown(target), shown(block), name, site, advice)
                target[...] = block.reshape(target.shape)

        return deliver


def raise_mismatch(group: Group, sender: int, expected: str, sent: str, name: str, site: str, advice: str) -> NoReturn:
    """Fail the group, as it would have itself if it had known what was expected."""
    me, peer = group.ranks[group.rank], group.ranks[sender]
    revoke(group, "MismatchError", name, site)
    text = f"rank {me} expects {expected} from rank {peer}, which sent {sent}.\n  rank {me}  {site}  {name}\n{advice}"
    raise MismatchError(text, {me, peer})


def _sum_for_avg(left: Array, right: Array) -> Any:
    """An op of its own, so that a rank which asks for SUM meanwhile gets a MismatchError."""
    return np.add(left, right)


def _is_integer_mean(op: str, x: Array) -> bool:
    return op == "mean" and x.dtype.kind in "iu"


def _require_op(op: str, x: Array) -> None:
    """The Group would refuse it too, but only after the earlier calls of a coalesced one have started."""
    if not _is_integer_mean(op, x):
        check_op(op, x.dtype)


def _join(blocks: Sequence[Array]) -> Array:
    return np.concatenate([np.atleast_1d(block) for block in blocks])


def _deal_out(targets: Sequence[Array], joined: Array) -> None:
    for target, block in zip(targets, joined.reshape(len(targets), targets[0].size), strict=True):
        target[...] = block.reshape(target.shape)


def _filling(out: Array, shape: Shape, start: Callable[..., Any], *arguments: Any) -> Call:
    """For a result of `shape`, whose elements go to `out` in order. A result of None leaves `out` alone."""
    if out.flags.c_contiguous:
        return partial(start, *arguments, out=out if out.shape == shape else out.reshape(shape)), None
    buffer = np.empty(shape, out.dtype)

    def deliver(result: Any) -> None:
        if result is not None:
            out[...] = buffer.reshape(out.shape)

    return partial(start, *arguments, out=buffer), deliver
