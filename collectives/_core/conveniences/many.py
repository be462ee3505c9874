"""Many arrays in few transfers.

Results are views of buffers of our own. `out` is written only once all of them are complete, so it may overlap the
inputs in any way.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._engine.interface import Array
from ..arguments import check_op, check_rank
from ..collective_calls import CollectiveCalls
from ..descriptions import Dtype, Shape, show
from ..planning import Label, hash64, name_of_op
from ..requests import Request
from .containers import Forms, Keys, Outs, as_inputs, forms_of, like_each, repack, show_all, spell, unpack
from .parcels import Contents, unwrap, wrap

_ALONE_BYTES = 1 << 20  # from here on, packing an array costs more than a transfer of its own
_CACHED_LAYOUTS = 32


class _Bucket(NamedTuple):
    """Arrays of one dtype that are reduced as one."""

    dtype: Dtype
    places: list[tuple[int, slice, Shape]]  # for each: its index in the container, its part of the bucket, its shape


def all_reduce_many(calls: CollectiveCalls, xs: Any, op: Any, out: Any) -> Request:
    keys, items = unpack(xs, "xs")
    arrays = as_inputs(keys, items)
    forms = forms_of(arrays)
    label, buckets = _plan_reduction(spell(keys), forms, name_of_op(op), callable(op))
    for dtype in [bucket.dtype for bucket in buckets] or [np.dtype(float if op == "mean" else int)]:
        check_op(op, dtype)
    targets = _checked_outs(out, keys, forms)

    def start(bucket: _Bucket) -> Request:
        if len(bucket.places) == 1:
            return calls.start("all_reduce", arrays[bucket.places[0][0]], op, 0, None, label)
        packed = np.concatenate([arrays[index] for index, _, _ in bucket.places], axis=None)
        return calls.start("all_reduce", packed, op, 0, packed, label)

    def finish(last: Array) -> Any:
        results = arrays.copy()
        for bucket, reduced in zip(buckets, [*(request.wait() for request in earlier), last], strict=False):
            flat = reduced.reshape(-1)
            for index, part, shape in bucket.places:
                results[index] = flat[part] if len(shape) == 1 else flat[part].reshape(shape)
        return targets.fill(keys, results) if targets else repack(xs, keys, like_each(items, results))

    # A group's collectives finish in order and fail together, so the last request stands for all.
    earlier = [start(bucket)._in_background() for bucket in buckets[:-1]]
    return (start(buckets[-1]) if buckets else calls.start("barrier", None, "", 0, None, label))._then(finish)


@lru_cache(_CACHED_LAYOUTS)
def _plan_reduction(names: tuple[str, ...] | None, forms: Forms, op: str, apart: bool) -> tuple[Label, list[_Bucket]]:
    """`names` spell a dict's keys. Arrays meet by key, so the order in which a rank filled its dict does not count."""
    order = sorted(range(len(forms)), key=names.__getitem__) if names else range(len(forms))
    buckets: dict[object, _Bucket] = {}
    for index in order:
        dtype, shape = forms[index]
        count = math.prod(shape)
        alone = apart or count * dtype.itemsize >= _ALONE_BYTES
        places = buckets.setdefault(index if alone else str(dtype), _Bucket(dtype, [])).places
        start = places[-1][1].stop if places else 0
        places.append((index, slice(start, start + count), shape))

    layout = hash64(None if names is None else sorted(names), [show(*forms[index]) for index in order])
    terms = {"call": "all_reduce_many", "op": op, "layout": f"{layout:x}"}
    return Label(f"all_reduce_many({show_all(names, forms)}, {op})", terms), list(buckets.values())


def broadcast_many(calls: CollectiveCalls, xs: Any, root: Any, out: Any) -> Request:
    root, parcel = check_rank(root, "root", calls.size), None
    if calls.rank == root:
        keys, items = unpack(xs, "xs")
        arrays = as_inputs(keys, items)
        forms = forms_of(arrays)
        targets = _checked_outs(out, keys, forms)
        parcel = wrap(xs, keys, forms, arrays)
    else:
        targets = None if out is None else Outs(out)

    def finish(arrived: Array) -> Any:
        contents, results = unwrap(arrived)
        if not targets:
            return _in_own_form(xs, contents, results)
        if misfit := targets.misfit(contents.keys, contents.forms):
            raise request._misfit(f"{misfit}.")
        return targets.fill(contents.keys, results)

    label = Label(f"broadcast_many(root {root})", {"call": "broadcast_many", "root": str(root)})
    request = calls.start("broadcast", parcel, "", root, parcel, label)
    return request._then(finish)


def _in_own_form(xs: Any, contents: Contents, results: list[Array]) -> Any:
    """If this rank's `xs` has a place for each result, it lends its type, and says which results are tensors."""
    keys = contents.keys
    if keys is None and isinstance(xs, list | tuple) and len(xs) == len(results):
        return repack(xs, None, like_each(xs, results))
    if keys is not None and isinstance(xs, dict) and xs.keys() == set(keys):
        return repack(xs, keys, like_each([xs[key] for key in keys], results))
    return repack(contents.kind(), keys, results)


def _checked_outs(out: Any, keys: Keys, forms: Forms) -> Outs | None:
    targets = None if out is None else Outs(out)
    if targets and (misfit := targets.misfit(keys, forms)):
        raise ValueError(misfit)
    return targets
