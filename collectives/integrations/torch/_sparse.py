"""The sum of sparse tensors, such as the gradients of an embedding: all ranks gather all entries, and add them up."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ... import Group
from ._arguments import Array, readable, writable
from ._calls import Call, raise_mismatch
from ._internals import call_site

_ADVICE = "Sparse tensors must agree in dtype, shape and number of sparse dimensions."


def sparse_all_reduce(group: Group, tensor: Any, op: str) -> list[Call]:
    if op != "sum":
        raise ValueError("the collectives backend reduces sparse tensors only with ReduceOp.SUM")
    mine, site = tensor.detach().coalesce(), call_site()
    values = readable(mine.values())
    # Each rank sends its shape and then its indices, in one array. The values tell how many dimensions are dense.
    places = np.concatenate([np.array([mine.ndim, *mine.shape], np.int64), readable(mine.indices()).reshape(-1)])
    all_places: list[Array] = []

    def deliver(all_values: Sequence[Array]) -> None:
        expected, indices = _show_sparse(places, values), []
        for sender, (their_places, their_values) in enumerate(zip(all_places, all_values, strict=False)):
            if (sent := _show_sparse(their_places, their_values)) != expected:
                raise_mismatch(group, sender, expected, sent, "all_reduce", site, _ADVICE)
            indices.append(their_places[1 + mine.ndim :].reshape(mine.sparse_dim(), len(their_values)))
        joined = torch.empty((sum(map(len, all_values)), *values.shape[1:]), dtype=mine.dtype)
        np.concatenate(all_values, out=writable(joined))
        joined_indices = torch.from_numpy(np.concatenate(indices, axis=1))
        with torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(joined_indices, joined, mine.shape, check_invariants=False).coalesce())

    return [(partial(group.all_gather_v, places), all_places.extend), (partial(group.all_gather_v, values), deliver)]


def _show_sparse(places: Array, values: Array) -> str:
    shape = places[1 : 1 + places[0]].tolist()
    return f"sparse {values.dtype}{shape} with sparse_dim={len(shape) + 1 - values.ndim}"
