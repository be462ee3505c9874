"""What every collective returns, in plain numpy and in one process. Nothing here comes from the library."""

import functools

import numpy as np

INTEGERS = [np.dtype(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8)]
FLOATS = [*map(np.dtype, "efdg")]
NUMBERS = [np.dtype(bool), *INTEGERS, *FLOATS, *map(np.dtype, "FDG")]

REDUCTIONS = ("reduce", "all_reduce", "reduce_scatter", "scan", "exclusive_scan")
MOVES = ("broadcast", "gather", "all_gather", "scatter", "all_to_all")
ROOTED = ("broadcast", "gather", "scatter", "reduce")
CUTTING = ("scatter", "reduce_scatter", "all_to_all")  # the size must divide axis 0

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "mean": np.add,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
    "land": np.logical_and,
    "lor": np.logical_or,
}


def bfloat16():
    """Not among the NUMBERS, since loading it costs a rank more than all the rest of a sweep."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_half(dtype):
    return dtype.type.__name__ in ("float16", "bfloat16")


def is_inexact(dtype):
    return dtype.kind in "fc" or is_half(dtype)


def flip_and_subtract(a, b):
    """An op that shows any change of order or grouping, and any cutting of the arrays."""
    with np.errstate(all="ignore"):
        return np.flip(a) > b if a.dtype == bool else np.flip(a) - b


def ops_for(dtype):
    left_out = ("band", "bor", "bxor") if is_inexact(dtype) else ("mean",)
    return [*(op for op in UFUNCS if op not in left_out), flip_and_subtract]


def result(name, inputs, rank, op="sum", root=0):
    """What `rank` gets from the call `name`, given every rank's input."""
    size = len(inputs)
    if name in ("gather", "reduce") and rank != root:
        return None
    match name:
        case "broadcast":
            return inputs[root]
        case "gather" | "all_gather":
            return _join(inputs)
        case "scatter":
            return _block(inputs[root], rank, size)
        case "all_to_all":
            return _join([_block(x, rank, size) for x in inputs])
        case "reduce" | "all_reduce":
            return fold(inputs, op)
        case "reduce_scatter":
            return _block(fold(inputs, op), rank, size)
        case "scan":
            return fold(inputs[: rank + 1], op)
        case "exclusive_scan":
            return fold(inputs[:rank], op) if rank else None
    raise ValueError(name)


def fold(inputs, op):
    if callable(op):
        return np.asarray(functools.reduce(op, inputs))
    dtype, shape = inputs[0].dtype, inputs[0].shape
    with np.errstate(all="ignore"):
        terms = [x.reshape(-1).astype(np.float32 if is_half(dtype) else dtype, copy=False) for x in inputs]
        if op in ("land", "lor"):
            terms = [term != 0 for term in terms]
        total = functools.reduce(_complex_product if op == "prod" and dtype.kind == "c" else UFUNCS[op], terms)
        if op == "mean" and dtype.kind == "c":
            total = _complex(total.real / len(terms), total.imag / len(terms), dtype)
        elif op == "mean":
            total = total / len(terms)
        return total.astype(dtype).reshape(shape)


def assert_same(got, wanted, op=None):
    """Bit for bit, but for the bits that are not promised after a reduction by `op`."""
    if wanted is None:
        assert got is None, f"got {got!r} instead of None"
        return
    assert type(got) is np.ndarray, f"got {got!r} instead of an array"
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
        f"got {got.dtype}{got.shape} instead of {wanted.dtype}{wanted.shape}"
    )
    if got.tobytes() != wanted.tobytes():
        got, wanted = got.flatten(), wanted.flatten()
        wrong = np.flatnonzero(_differences(got, wanted, op))
        assert not len(wrong), f"{len(wrong)} wrong, from index {wrong[0]}: {got[wrong[:4]]} != {wanted[wrong[:4]]}"


def _differences(a, b, op):
    """For each element of two flat arrays, whether a promised bit differs."""
    if a.dtype.names:  # the padding of a record is no data
        fields = [_differences(a[name].flatten(), b[name].flatten(), op) for name in a.dtype.names]
        return np.any([field.reshape(len(a), -1).any(axis=1) for field in fields], axis=0)
    if a.dtype.kind == "c":
        return _differences(a.real.copy(), b.real.copy(), op) | _differences(a.imag.copy(), b.imag.copy(), op)
    if a.dtype == np.longdouble:
        differs = ~((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b))
    else:
        differs = (a.view(np.uint8) != b.view(np.uint8)).reshape(len(a), -1).any(axis=1)
    if op and is_inexact(a.dtype):
        with np.errstate(all="ignore"):
            differs &= ~(np.isnan(a) & np.isnan(b))
            differs &= ~((a == 0) & (b == 0) & (op in ("min", "max")))
    return differs


def _join(arrays):
    return np.concatenate([np.atleast_1d(x) for x in arrays], dtype=arrays[0].dtype)


def _block(x, rank, size):
    return x[len(x) // size * rank : len(x) // size * (rank + 1)]


def _complex_product(x, y):
    return _complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real, x.dtype)


def _complex(real, imaginary, dtype):
    return np.stack([real, imaginary], axis=-1).view(dtype).reshape(real.shape)
