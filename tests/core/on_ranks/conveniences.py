"""Run by test_conveniences.py, on every rank of one job. Each rank can work out every rank's input."""

import collections
import functools
import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import collectives

RECORD = np.dtype([("flag", "u1"), ("value", "f8")], align=True)
CALLS = {
    "blocking": lambda call, *a, **k: call(*a, **k),
    "async": lambda call, *a, **k: call(*a, **k, async_op=True).wait(),
}
Pair = collections.namedtuple("Pair", "weights bias")


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture
def group(world):
    """One that a test may break. Nobody leaves it until all have seen the error."""
    with world.subgroup(range(world.size)) as made:
        yield made
        world.barrier()


def data(rank, shape, dtype="f4"):
    return (np.random.default_rng(rank).random(shape) * 100).astype(dtype)


def total(arrays):
    return functools.reduce(np.add, arrays)


def assert_same(result, expected):
    assert type(result) is np.ndarray and result.flags.c_contiguous and result.flags.writeable
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(result, expected)


def check(call, method, *args, expected, **options):
    """Both with a new result and into a Fortran-ordered `out`."""
    result = call(method, *args, **options)
    if expected is None:
        assert result is None and call(method, *args, out=np.empty(1), **options) is None
        return
    assert_same(result, expected)
    out = np.zeros(expected.shape, expected.dtype, order="F")
    assert call(method, *args, out=out, **options) is out
    assert np.array_equal(out, expected)


def with_length(shape, axis, length):
    lengths = list(shape)
    lengths[axis] = length
    return lengths


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_gathers_join_as_concatenate_does(world, call, axis, uneven):
    root = world.size - 1
    for dtype in "f4", RECORD:
        xs = [data(rank, with_length((2, 3, 4), axis, rank if uneven else 2), dtype) for rank in range(world.size)]
        joined, x = np.concatenate(xs, axis, dtype=dtype), np.asfortranarray(xs[world.rank])
        check(call, world.all_gather, x, axis=axis, uneven=uneven, expected=joined)
        check(call, world.gather, x, root, axis=axis, uneven=uneven, expected=joined if world.rank == root else None)


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_scatters_cut_as_array_split_does(world, call, axis, uneven):
    root, options = world.size - 1, {"axis": axis, "uneven": uneven}
    for length in (0, 1, 7, 13) if uneven else (0, 2 * world.size):
        xs = [data(rank, with_length((2, 3, 4), axis, length)) for rank in range(world.size)]
        block, summed = (np.array_split(whole, world.size, axis)[world.rank] for whole in (xs[root], total(xs)))
        check(call, world.scatter, xs[root] if world.rank == root else None, root, expected=block, **options)
        check(call, world.reduce_scatter, xs[world.rank], expected=summed, **options)
        check(call, world.reduce_scatter, xs[world.rank], np.add, expected=summed, **options)


def test_a_function_sees_whole_arrays_along_any_axis(world):
    xs = [data(rank, (5, 5), "i8") for rank in range(world.size)]
    expected = np.array_split(functools.reduce(np.matmul, xs), world.size, 1)[world.rank]
    assert_same(world.reduce_scatter(xs[world.rank], np.matmul, axis=1, uneven=True), expected)


@pytest.mark.parametrize("split, concat", list(itertools.product([0, 1, -1], repeat=2)))
def test_all_to_all_along_any_axes(world, call, split, concat):
    xs = [data(rank, with_length((2, 3, 4), split, 2 * world.size)) for rank in range(world.size)]
    expected = np.concatenate([np.split(x, world.size, split)[world.rank] for x in xs], concat)
    check(call, world.all_to_all, xs[world.rank], split_axis=split, concat_axis=concat, expected=expected)


def test_scalars_gather_along_their_one_axis(world):
    for options in {"axis": -1}, {"uneven": True}:
        assert_same(world.all_gather(world.rank, **options), np.arange(world.size))


def assortment(rank):
    return [
        data(rank, (2, 3)),
        data(rank, 5, "i2"),
        data(rank, (), "f8"),
        data(rank, (0, 2)),
        data(rank, (3, 4)).T,
        data(rank, 7, ">f4"),
        data(rank, 4, "c8"),
        data(rank, 9, "f2"),
        data(rank, 3, ml_dtypes.bfloat16),
        data(rank, 300_000),
        [rank, 2],
    ]


@pytest.mark.parametrize("op", ["sum", "max", np.add])
def test_all_reduce_many_gives_the_bits_of_a_loop(world, call, op):
    xs = assortment(world.rank)
    expected = [world.all_reduce(x, op) for x in xs]
    for result, wanted in zip(call(world.all_reduce_many, xs, op), expected, strict=True):
        assert_same(result, wanted)
    assert all(map(np.array_equal, xs, assortment(world.rank)))

    xs = list(map(np.asarray, xs))
    assert call(world.all_reduce_many, xs, op, out=xs) is xs
    assert all(map(np.array_equal, xs, expected))


def test_broadcast_many_needs_nothing_from_the_others(world, call):
    root = world.size - 1
    xs = [*assortment(root), data(root, 2, RECORD), np.array(["a", "bc"]), np.zeros(2, "M8[s]")]
    expected = [world.broadcast(x, root) for x in xs]
    for result, wanted in zip(
        call(world.broadcast_many, xs if world.rank == root else None, root), expected, strict=True
    ):
        assert_same(result, wanted)
    out = [np.ones_like(wanted) for wanted in expected]
    assert call(world.broadcast_many, xs if world.rank == root else None, root, out=out) is out
    assert all(map(np.array_equal, out, expected))


@pytest.mark.parametrize(
    "xs",
    [[], (), {}, [1, 2], (1, 2), {"b": 1, (0, "a"): 2, 3: 3}, collections.OrderedDict(b=1, a=2), Pair(1, 2)],
    ids=repr,
)
def test_the_same_container_comes_back(world, xs):
    for result in world.all_reduce_many(xs, "max"), world.broadcast_many(xs):
        assert type(result) is type(xs) and result == xs and list(result) == list(xs)
    assert world.broadcast_many(None if world.rank else xs) == xs


def test_dicts_meet_by_key_in_any_order(world):
    xs = {key: np.full(2, ord(key)) for key in ("abc" if world.rank % 2 else "cab")}
    out = {key: np.empty(2, int) for key in "bca"}
    for result in world.all_reduce_many(xs, "min"), world.all_reduce_many(xs, "min", out=out), world.broadcast_many(xs):
        assert {key: x.tolist() for key, x in result.items()} == {key: [ord(key)] * 2 for key in "abc"}


def test_out_may_be_the_inputs_in_another_order(world):
    a, b = np.ones(300_000), np.full(300_000, 2.0)
    world.all_reduce_many([a, b], out=[b, a])
    assert (b == world.size).all() and (a == 2 * world.size).all()


def test_requests_for_many_finish_in_any_order(world):
    requests = [world.all_reduce_many([np.ones(2) * n, np.ones(2, int)], async_op=True) for n in range(4)]
    assert [sums[0][0] for sums in collectives.wait_all(requests[::-1])] == [n * world.size for n in (3, 2, 1, 0)]


def hard_sums():
    random = np.random.default_rng(0)
    wide = random.standard_normal(5000) * 10.0 ** random.integers(-320, 300, 5000)
    yield from ([], [1e100, 1.0, -1e100], [0.1] * 10, [5e-324] * 7, [1.0, 2**-53, 2**-200], [-1.0, -(2**-53)])
    yield from (wide, [*wide, 1e-300, *-wide], random.random(200_000, "f4"), [2**62 + 1, -(2**62), 3], [True, True])
    yield from ([1.0, math.inf], [-math.inf, 1.0, -math.inf], data(0, 99, ml_dtypes.bfloat16))


def test_fsum_is_that_of_math_however_the_elements_are_shared(world):
    for values in map(np.array, hard_sums()):
        expected = math.fsum(map(float, values))
        for mine in values[world.rank :: world.size], values[:0] if world.rank else values:
            assert type(result := world.fsum(mine)) is float and result == expected


def test_fsum_of_what_is_not_finite(world):
    assert math.isnan(world.fsum(1.0 if world.rank else math.nan))
    with pytest.raises(ValueError, match="inf"):
        world.fsum([math.inf] * (world.rank == 0) + [-math.inf] * (world.rank == world.size - 1))
    with pytest.raises(OverflowError):
        world.fsum([1.7e308, 1.7e308])


@pytest.mark.parametrize("periodic", [False, True, (True, False, True)])
def test_a_grid_is_row_major(world, periodic):
    shape = (2, 1, world.size // 2) if world.size % 2 == 0 else (1, world.size, 1)
    grid, ranks = world.grid(shape, periodic), np.arange(world.size).reshape(shape)
    assert ranks[grid.coords] == world.rank
    for axis in range(-1, 3):
        line = ranks[tuple(with_length(grid.coords, axis, slice(None)))].tolist()
        assert grid.along(axis).all_gather(world.rank).tolist() == line
        assert grid.along(axis) is grid.along(axis)
        for step in -3, -1, 0, 1, 2:
            places = grid.coords[axis] - step, grid.coords[axis] + step
            wraps = np.broadcast_to(periodic, 3)[axis]
            source, dest = grid.shift(axis, step)
            assert (source, dest) == tuple(
                line[at % len(line)] if wraps or 0 <= at < len(line) else None for at in places
            )
            assert world.sendrecv(world.rank, dest, source) == source
        grid.along(axis).close()


X = np.ones((2, 12))
BAD_ARGUMENTS = {
    "axis is 2, but x has 2 axes": lambda g: g.all_gather(X, axis=2),
    "axis must be an integer": lambda g: g.gather(X, axis=None),
    "concat_axis is -3": lambda g: g.all_to_all(X, concat_axis=-3),
    "x has 0 axes": lambda g: g.reduce_scatter(1.0, uneven=True),
    "out is float64.2, 1.": lambda g: g.all_gather(X, axis=1, out=np.empty((2, 1))),
    "out is int64.2, 1.": lambda g: g.all_gather(X, axis=1, uneven=True, out=np.empty((2, 1), int)),
    "xs must be a list, tuple or dict": lambda g: g.all_reduce_many(X),
    r"xs\['b'\] is None": lambda g: g.all_reduce_many({"a": X, "b": None}),
    "'mean' is not defined": lambda g: g.all_reduce_many([X, [1]], "mean"),
    "op is 'total'": lambda g: g.all_reduce_many([], "total"),
    r"out\[1\] is int64": lambda g: g.all_reduce_many([X, X], out=[X.copy(), X.astype(int)]),
    "out lacks the key 'a'": lambda g: g.all_reduce_many({"a": X}, out={"b": X.copy()}),
    "has the key <class 'int'>": lambda g: g.broadcast_many({int: X}, g.rank),
    "real numbers": lambda g: g.fsum([1j]),
    "multiply to": lambda g: g.grid((g.size, 2)),
    "periodic has 2 items": lambda g: g.grid(g.size, [True, False]),
    "the grid has 1 axis": lambda g: g.grid(g.size).shift(1),
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_a_bad_argument_is_named_and_harms_nothing(world, message):
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_ARGUMENTS[message](world)
    assert world.all_reduce(1) == world.size


SQUARE = np.ones((12, 12))
MISTAKES = {  # each would move the same number of bytes on all ranks
    "same axis": lambda g, odd: g.all_gather(SQUARE, axis=int(odd)),
    "same shape and axis": lambda g, odd: g.all_gather(SQUARE, axis=int(odd), uneven=True),
    "all_gather needs the same shape": lambda g, odd: g.all_gather(SQUARE.reshape(6 + 6 * odd, -1), uneven=True),
    "all_gather needs the same dtype": lambda g, odd: g.all_gather(SQUARE.view("i8" if odd else "f8"), uneven=True),
    "scatter needs the same axis": lambda g, odd: g.scatter(SQUARE, axis=int(odd)),
    "reduce_scatter needs the same shape": lambda g, odd: g.reduce_scatter(np.ones(12 - odd), uneven=True),
    "all_to_all needs the same axis": lambda g, odd: g.all_to_all(SQUARE, split_axis=1, concat_axis=int(odd)),
    "same keys": lambda g, odd: g.all_reduce_many({"b" if odd else "a": X}),
    "as many items": lambda g, odd: g.all_reduce_many([] if odd else [X[:0]]),
    "needs the same layout": lambda g, odd: g.all_reduce_many([np.ones(2 + odd), np.ones(3 - odd)]),
    "same dtype and shape": lambda g, odd: g.all_reduce_many([[1], [1.0]][:: 1 if odd else -1]),
    "same grid": lambda g, odd: g.grid((1, g.size) if odd else (g.size, 1)),
    "but the pieces make": lambda g, odd: g.all_gather([1.0], uneven=True, out=np.empty(g.size + odd)),
    "but the root sent": lambda g, odd: g.scatter(np.ones(g.size), uneven=True, out=np.empty(1 + odd)),
    "but the result is": lambda g, odd: g.broadcast_many([[1.0]], out=[np.empty(1 + odd)]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_ranks_that_disagree_are_told(group, message):
    if group.size == 1:
        pytest.skip("a lone rank disagrees with nobody")
    with pytest.raises(collectives.MismatchError, match=message) as caught:
        MISTAKES[message](group, group.rank == 1)
        group.barrier()  # for a rank that only sent
    assert "conveniences.py:" in str(caught.value)


class OffersArray:
    def __array__(self, dtype=None, copy=None):
        return X


class OffersDLPack:
    def __init__(self, device=1):
        self.__dlpack__, self.__dlpack_device__ = X.T.__dlpack__, lambda: (device, 0)


def test_other_libraries_arrays_work_as_inputs(world):
    assert_same(world.all_reduce(OffersArray()), X * world.size)
    assert_same(world.all_reduce_many([OffersDLPack()])[0], X.T * world.size)
    with pytest.raises(TypeError, match="another device"):
        world.all_reduce(OffersDLPack(device=2))
