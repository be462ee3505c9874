"""The primitives that send to and receive from chosen ranks of a group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..basics.dtypes import Array, Spec, as_dtype
from ..basics.errors import integer, integers, sequence
from ..ir.nodes import POINT_TO_POINT
from ..primitive import Step, operand, operands
from .groups import NamedGroup
from .transfer import TOKEN, Communication, Pending, expecting, group_rank, token

MAX_TAG = 2**31 - 1


class PointToPoint(Communication):
    """Not a collective: only the ranks that it names take part."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        POINT_TO_POINT.add(cls.name)


def checked_tag(value: Any, name: str) -> int:
    if not 0 <= integer(value, name) <= MAX_TAG:
        raise ValueError(f"{name} must be from 0 to {MAX_TAG}, not {value}")
    return int(value)


def _ranks(values: Any, name: str, length: int | None = None) -> tuple[int, ...]:
    return tuple(group_rank(rank, f"in {name}, rank") for rank in integers(values, name, length=length))


def _shapes(values: Any, name: str, length: int) -> tuple[tuple[int, ...], ...]:
    return tuple(integers(shape, f"each shape in {name}", least=0) for shape in sequence(values, name, length))


def _check_ranks(members: NamedGroup, ranks: Sequence[int], name: str) -> None:
    for rank in ranks:
        members.checked(rank, f"in {name}, rank")


class Send(PointToPoint):
    """Sends `x` to `dest_rank` with the tag `sr_tag`, and returns a token for `Depend`.

    >>> token = ops.Send(7, 1)(x) if rank == 0 else None
    >>> if rank == 1: print(ops.Receive(7, 0, [2], x.dtype)())  # on rank 1
    [1 2]
    """

    def __init__(self, sr_tag: int, dest_rank: int, group: str | None = None) -> None:
        super().__init__(group, sr_tag=checked_tag(sr_tag, "sr_tag"), dest_rank=group_rank(dest_rank, "dest_rank"))

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        dest, tag = members.checked(self.dest_rank, "dest_rank"), self.sr_tag

        def start(a: Array, async_op: bool) -> Pending:
            send = members.group.isend if async_op else members.group.send
            return Pending(send(a, dest, tag), token)

        return Step([operand(x)], TOKEN, start)


class Receive(PointToPoint):
    """Returns the tensor that `src_rank` sends with the tag `sr_tag`, which must have this `shape` and `dtype`.

    A call needs no argument, and ignores `x`.

    >>> token = ops.Send(7, 1)(x) if rank == 0 else None
    >>> if rank == 1: print(ops.Receive(7, 0, [2], x.dtype)())  # on rank 1
    [1 2]
    """

    def __init__(self, sr_tag: int, src_rank: int, shape: Any, dtype: Any, group: str | None = None) -> None:
        super().__init__(
            group,
            sr_tag=checked_tag(sr_tag, "sr_tag"),
            src_rank=group_rank(src_rank, "src_rank"),
            shape=integers(shape, "shape", least=0),
            dtype=as_dtype(dtype),
        )

    def rule_in(self, members: NamedGroup, x: Any = None) -> Step:
        source, tag, result = members.checked(self.src_rank, "src_rank"), self.sr_tag, Spec(self.shape, self.dtype)
        check = expecting(self, members, [source], [result])

        def start(async_op: bool) -> Pending:
            recv = members.group.irecv if async_op else members.group.recv
            return Pending([recv(source, tag)], lambda got: check(got)[0])

        return Step([], result, start)


class BatchISendIRecv(PointToPoint):
    """Runs each "isend" and "irecv" of `op_types` at once, with the rank at the same place in `remote_ranks`.

    `xs` has a tensor for each send, and `receive_shapes` and `receive_dtypes` an entry for each receive. Returns a
    tuple aligned with `op_types`, with a 0-d zero for each send.

    >>> swap = ops.BatchISendIRecv(["isend", "irecv"], [peer, peer], [(2,)], [x.dtype])
    >>> print(*swap((x,)))  # on rank 0
    0 [3 4]
    """

    def __init__(
        self,
        op_types: Sequence[str],
        remote_ranks: Sequence[int],
        receive_shapes: Any = None,
        receive_dtypes: Any = None,
        group: str | None = None,
    ) -> None:
        op_types = sequence(op_types, "op_types")
        for op_type in op_types:
            if op_type not in ("isend", "irecv"):
                raise ValueError(f"each of op_types must be 'isend' or 'irecv', not {op_type!r}")
        receives = op_types.count("irecv")
        super().__init__(
            group,
            op_types=op_types,
            remote_ranks=_ranks(remote_ranks, "remote_ranks", len(op_types)),
            receive_shapes=_shapes(receive_shapes or (), "receive_shapes", receives),
            receive_dtypes=tuple(map(as_dtype, sequence(receive_dtypes or (), "receive_dtypes", receives))),
            tags=(0,) * len(op_types),
        )

    def rule_in(self, members: NamedGroup, xs: Any = ()) -> Step:
        _check_ranks(members, self.remote_ranks, "remote_ranks")
        xs = sequence(operands(xs), "the tuple, with a tensor for each 'isend',", self.op_types.count("isend"))
        calls = [(op == "isend", *to) for op, *to in zip(self.op_types, self.remote_ranks, self.tags, strict=True)]
        expected = [Spec(*pair) for pair in zip(self.receive_shapes, self.receive_dtypes, strict=True)]
        check = expecting(self, members, [rank for sends, rank, _ in calls if not sends], expected)
        sent_specs, received_specs = (Spec((), x.dtype) for x in xs), iter(expected)
        specs = [next(sent_specs if sends else received_specs) for sends, *_ in calls]

        def finish(results: list[Any]) -> list[Array]:
            check([result for result in results if result is not None])
            return [np.zeros(*spec) if result is None else result for result, spec in zip(results, specs, strict=True)]

        def start(*arrays: Array, async_op: bool) -> Pending:
            group, outgoing = members.group, iter(arrays)
            started = [group.isend(next(outgoing), *to) if sends else group.irecv(*to) for sends, *to in calls]
            return Pending(started, finish)

        return Step(xs, specs, start)


class NeighborExchange(PointToPoint):
    """Sends the tensors `xs`, of `send_shapes`, to `send_rank_ids` in order.

    Returns a tuple with a tensor from each of `recv_rank_ids`, of `recv_shapes` and of the dtype `recv_type`.

    >>> swap = ops.NeighborExchange([peer], [peer], [(2,)], [(2,)], x.dtype)
    >>> print(*swap((x,)))  # on rank 0
    [3 4]
    """

    def __init__(
        self,
        send_rank_ids: Sequence[int],
        recv_rank_ids: Sequence[int],
        recv_shapes: Any,
        send_shapes: Any,
        recv_type: Any,
        group: str | None = None,
    ) -> None:
        dests, sources = _ranks(send_rank_ids, "send_rank_ids"), _ranks(recv_rank_ids, "recv_rank_ids")
        super().__init__(
            group,
            send_rank_ids=dests,
            recv_rank_ids=sources,
            recv_shapes=_shapes(recv_shapes, "recv_shapes", len(sources)),
            send_shapes=_shapes(send_shapes, "send_shapes", len(dests)),
            recv_type=as_dtype(recv_type),
        )

    def rule_in(self, members: NamedGroup, xs: Any = ()) -> Step:
        xs, dests, sources = operands(xs), self.send_rank_ids, self.recv_rank_ids
        _check_ranks(members, dests, "send_rank_ids")
        _check_ranks(members, sources, "recv_rank_ids")
        if (shapes := tuple(x.shape for x in xs)) != self.send_shapes:
            raise ValueError(f"send_shapes is {self.send_shapes}, but the tensors have shapes {shapes}")
        specs = [Spec(shape, self.recv_type) for shape in self.recv_shapes]
        check = expecting(self, members, sources, specs)

        def start(*arrays: Array, async_op: bool) -> Pending:
            group = members.private("neighbours")
            receives = [group.irecv(source, 0) for source in sources]
            sends = [group.isend(a, dest, 0) for a, dest in zip(arrays, dests, strict=True)]
            return Pending([*receives, *sends], lambda got: check(got[: len(sources)]))

        return Step(xs, specs, start)


SIDES = ("top", "bottom", "left", "right")
DIRECTIONS = ("top", "top-right", "right", "bottom-right", "bottom", "bottom-left", "left", "top-left")
NOBODY = -1


class NeighborExchangeV2(PointToPoint):
    """Sends the borders of the tile `x` to its neighbours, and returns it surrounded by theirs.

    `send_rank_ids` and `recv_rank_ids` name 8 neighbours, clockwise from the top, with -1 for none. `send_lens` and
    `recv_lens` are the borders' widths at the top, bottom, left and right. `data_format` must be "NCHW".

    >>> ranks, widths = [-1, -1, peer, -1, -1, -1, peer, -1], [0, 0, 1, 1]
    >>> print(ops.NeighborExchangeV2(ranks, widths, ranks, widths)(x.reshape(1, 1, 1, 2)))  # on rank 0
    [[[[4 1 2 3]]]]
    """

    def __init__(
        self,
        send_rank_ids: Sequence[int],
        send_lens: Sequence[int],
        recv_rank_ids: Sequence[int],
        recv_lens: Sequence[int],
        data_format: str = "NCHW",
        group: str | None = None,
    ) -> None:
        if data_format != "NCHW":
            raise ValueError(f"data_format must be 'NCHW', not {data_format!r}")
        super().__init__(
            group,
            send_rank_ids=integers(send_rank_ids, "send_rank_ids", least=NOBODY, length=8),
            send_lens=integers(send_lens, "send_lens", least=0, length=4),
            recv_rank_ids=integers(recv_rank_ids, "recv_rank_ids", least=NOBODY, length=8),
            recv_lens=integers(recv_lens, "recv_lens", least=0, length=4),
            data_format=data_format,
        )
        sources = _neighbours(self.recv_rank_ids)
        for corner in DIRECTIONS[1::2]:
            if (corner in sources) != all(side in sources for side in corner.split("-")):
                raise ValueError(
                    f"recv_rank_ids {list(self.recv_rank_ids)} must name a rank for the {corner} corner "
                    "exactly when it names one for both sides beside it"
                )

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x = operand(x)
        if x.ndim != 4:
            raise ValueError(f"needs an NCHW tile, not shape {x.shape}")
        dests, sources = _neighbours(self.send_rank_ids), _neighbours(self.recv_rank_ids)
        _check_ranks(members, list(dests.values()), "send_rank_ids")
        _check_ranks(members, list(sources.values()), "recv_rank_ids")
        *planes, height, width = x.shape
        dtype = x.dtype

        strips = dict(zip(SIDES, self.send_lens, strict=True))
        for side in {side for direction in dests for side in direction.split("-")}:
            if strips[side] > (height if side in ("top", "bottom") else width):
                raise ValueError(f"send_lens asks for {strips[side]} at the {side} of a {height} by {width} tile")
        borders = [_region(direction, strips, height, width, middle=dict.fromkeys(SIDES, 0)) for direction in dests]

        halo = {side: length if side in sources else 0 for side, length in zip(SIDES, self.recv_lens, strict=True)}
        height, width = halo["top"] + height + halo["bottom"], halo["left"] + width + halo["right"]
        result = Spec((*planes, height, width), dtype)
        centre, *margins = (_region(direction, halo, height, width, middle=halo) for direction in ("", *sources))
        specs = [Spec(np.broadcast_to(False, result.shape)[margin].shape, dtype) for margin in margins]
        check = expecting(self, members, list(sources.values()), specs)

        def start(tile: Array, async_op: bool) -> Pending:
            # The tag is the direction of travel, because on a periodic grid one rank can be several neighbours.
            group = members.private("halo")
            receives = [group.irecv(rank, (DIRECTIONS.index(side) + 4) % 8) for side, rank in sources.items()]
            sends = [
                group.isend(tile[border], rank, DIRECTIONS.index(side))
                for (side, rank), border in zip(dests.items(), borders, strict=True)
            ]

            def attach(got: list[Any]) -> Array:
                padded = np.empty(*result)
                for region, array in zip([centre, *margins], [tile, *check(got[: len(margins)])], strict=True):
                    padded[region] = array
                return padded

            return Pending([*receives, *sends], attach)

        return Step([x], result, start)


def _neighbours(ranks: Sequence[int]) -> dict[str, int]:
    return {direction: rank for direction, rank in zip(DIRECTIONS, ranks, strict=True) if rank != NOBODY}


def _region(direction: str, lengths: dict[str, int], height: int, width: int, middle: dict[str, int]) -> Any:
    """The index of a strip or corner. Along an axis that `direction` does not name, it leaves out `middle`."""

    def span(first: str, last: str, size: int) -> slice:
        if first in direction:
            return slice(0, lengths[first])
        if last in direction:
            return slice(size - lengths[last], size)
        return slice(middle[first], size - middle[last])

    return ..., span("top", "bottom", height), span("left", "right", width)
