"""The zmq engine's reductions, in numpy. The native kernels give the same bits."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..interface import HALF_FLOATS, Array

_UFUNCS: dict[str, Callable[[Array, Array], Any]] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
    "land": np.logical_and,
    "lor": np.logical_or,
}


def fold(op: str, target: Array, sources: Sequence[Array], contributors: int) -> None:
    """Fold `sources` into `target`. With `contributors` that ends the fold; with 0 it is continued elsewhere."""
    with np.errstate(all="ignore"):
        sources = [
            source.astype(np.float32) if source.dtype.type.__name__ in HALF_FLOATS else source for source in sources
        ]
        combine = _unfused_product if op == "prod" and target.dtype.kind == "c" else _UFUNCS[op]
        result = reduce(combine, sources)
        if op in ("land", "lor"):
            result = result != 0
        if op == "mean" and contributors:
            parts = result.view(result.real.dtype)
            result = (parts / parts.dtype.type(contributors)).view(result.dtype)
        target[...] = result


def _unfused_product(a: Array, b: Array) -> Array:
    """numpy's own complex product fuses multiplications with additions on some processors."""
    product = np.empty_like(a)
    product.real = a.real * b.real - a.imag * b.imag
    product.imag = a.real * b.imag + a.imag * b.real
    return product
