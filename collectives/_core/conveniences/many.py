"""Many arrays in few transfers.

Results are views of buffers of our own. `out` is written only once all of them are complete, so it may overlap the
inputs in any way.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._control.errors import JobError
from ..._engine.interface import Array
from ..arguments import check_function, check_op, check_rank
from ..data.type_headers import Dtype, Shape, show
from ..entry.context import Context, Then
from ..entry.labels import Label, name_of_op
from ..entry.request_state import OutMismatch
from ..entry.requests import Request
from ..hashing import hash64
from ..membership import Membership
from .containers import Keys, Outs, Specs, as_inputs, like_each, repack, show_all, specs_of, spell, unpack
from .packing import Contents, pack_arrays, unpack_arrays

_ALONE_BYTES = 1 << 20  # from here on, packing an array costs more than a transfer of its own
_CACHED_LAYOUTS = 32


class _Bucket(NamedTuple):
    """Arrays of one dtype that are reduced as one."""

    dtype: Dtype
    places: list[tuple[int, slice, Shape]]  # for each: its index in the container, its part of the bucket, its shape


def all_reduce_many(membership: Membership, xs: Any, op: Any, out: Any, async_op: Any) -> Any:
    keys, items = unpack(xs, "xs")
    arrays = as_inputs(keys, items)
    specs = specs_of(arrays)
    label, buckets = _plan_reduction(spell(keys), specs, name_of_op(op), callable(op))
    for dtype in [bucket.dtype for bucket in buckets] or [np.dtype(float if op == "mean" else int)]:
        check_op(op, dtype)
    for array in arrays if callable(op) else ():
        check_function(op, array.size)
    targets = _checked_outs(out, keys, specs)

    def start(bucket: _Bucket | None, async_op: Any, then: Then | None = None) -> Any:
        kind, x, packed = "all_reduce" if bucket else "barrier", None, None
        if bucket and len(bucket.places) == 1:
            x = arrays[bucket.places[0][0]]
        elif bucket:
            x = packed = np.concatenate([arrays[index] for index, _, _ in bucket.places], axis=None)
        return membership.context.collective(kind, x, op, 0, packed, async_op, label, then, bool(then and targets))

    def finish(last: Array) -> Any:
        results = arrays.copy()
        for bucket, reduced in zip(buckets, [*(request.wait() for request in earlier), last], strict=False):
            flat = reduced.reshape(-1)
            for index, part, shape in bucket.places:
                results[index] = flat[part] if len(shape) == 1 else flat[part].reshape(shape)
        return targets.fill(keys, results) if targets else repack(xs, keys, like_each(items, results))

    # A group's collectives finish in order and fail together, so the last request stands for all.
    earlier: list[Request] = []
    try:
        earlier.extend(start(bucket, True) for bucket in buckets[:-1])
        return start(buckets[-1] if buckets else None, async_op, finish)
    except BaseException as error:
        # Peers have a part of this call, and would take the start of the next one for the rest.
        if len(buckets) > 1 and not isinstance(error, JobError):
            membership.interrupted_between(label.text, type(error))
        raise


@lru_cache(_CACHED_LAYOUTS)
def _plan_reduction(names: tuple[str, ...] | None, specs: Specs, op: str, apart: bool) -> tuple[Label, list[_Bucket]]:
    """`names` spell a dict's keys. Arrays meet by key, so the order in which a rank filled its dict does not count."""
    if names and (repeated := [name for name, count in Counter(names).items() if count > 1]):
        raise ValueError(
            f"xs has several keys that show as {repeated[0]}, so the ranks cannot tell which arrays belong together; "
            "use strings as keys, or a list"
        )
    order = sorted(range(len(specs)), key=names.__getitem__) if names else range(len(specs))
    buckets: dict[object, _Bucket] = {}
    for index in order:
        dtype, shape = specs[index]
        count = math.prod(shape)
        alone = apart or count * dtype.itemsize >= _ALONE_BYTES
        places = buckets.setdefault(index if alone else str(dtype), _Bucket(dtype, [])).places
        start = places[-1][1].stop if places else 0
        places.append((index, slice(start, start + count), shape))

    layout = hash64(None if names is None else sorted(names), [show(*specs[index]) for index in order])
    terms = {"call": "all_reduce_many", "op": op, "layout": f"{layout:x}"}
    return Label(f"all_reduce_many({show_all(names, specs)}, {op})", terms), list(buckets.values())


def broadcast_many(context: Context, xs: Any, root: Any, out: Any, async_op: Any) -> Any:
    root, packed = check_rank(root, "root", context.planner.layout.size), None
    if context.planner.layout.rank == root:
        keys, items = unpack(xs, "xs")
        arrays = as_inputs(keys, items)
        specs = specs_of(arrays)
        targets = _checked_outs(out, keys, specs)
        packed = pack_arrays(xs, keys, specs, arrays)
    else:
        targets = None if out is None else Outs(out)

    def finish(arrived: Array) -> Any:
        contents, results = unpack_arrays(arrived)
        if not targets:
            return _in_own_container(xs, contents, results)
        if mismatch := targets.mismatch(contents.keys, contents.specs):
            raise OutMismatch(f"{mismatch}.")
        return targets.fill(contents.keys, results)

    label = _label_of_broadcast(root)
    return context.collective("broadcast", packed, "", root, packed, async_op, label, finish, bool(targets))


@lru_cache(_CACHED_LAYOUTS)
def _label_of_broadcast(root: int) -> Label:
    return Label(f"broadcast_many(root {root})", {"call": "broadcast_many", "root": str(root)})


def _in_own_container(xs: Any, contents: Contents, results: list[Array]) -> Any:
    """If this rank's `xs` has a place for each result, it lends its type, and says which results are tensors."""
    keys = contents.keys
    if keys is None and isinstance(xs, list | tuple) and len(xs) == len(results):
        return repack(xs, None, like_each(xs, results))
    if keys is not None and isinstance(xs, dict) and xs.keys() == set(keys):
        return repack(xs, keys, like_each([xs[key] for key in keys], results))
    return repack(contents.kind(), keys, results)


def _checked_outs(out: Any, keys: Keys, specs: Specs) -> Outs | None:
    targets = None if out is None else Outs(out)
    if targets and (mismatch := targets.mismatch(keys, specs)):
        raise ValueError(mismatch)
    return targets
