"""The cases on which real ranks are held to the model.

Each sweep goes through all the combinations that it is named for, and draws everything else from `random`.
"""

import itertools
from random import Random

import numpy as np

from collectives._schedules import choice
from tests.support import data, model
from tests.support.cases import Case, fitted
from tests.support.helpers import frame_bytes

CALLS = (*model.MOVES, *model.REDUCTIONS)
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
_LARGEST_PROBED = 2 * 1024 * 1024


def run(group, sweep, seed):
    _check(group, SWEEPS[sweep](group, Random(f"{group.transport} {group.size} {seed}")))


def _check(group, cases):
    for case in cases:
        # A call that was seen before takes a shorter path. New data shows whatever is left over from the first time.
        for repeat in range(2):
            case._replace(seed=case.seed + 11 * repeat).start(group)()


def dtypes_and_ops(group, random):
    for dtype in model.NUMBERS:
        for op in model.ops_for(dtype):
            # Long enough that each rank's slice has whole vectors and a tail.
            shape = (random.randrange(130, 260),)
            yield _case(group, random, random.choice(model.REDUCTIONS), dtype, shape, op=op)
    for dtype in (*model.NUMBERS, *data.ONLY_MOVED):
        layout = random.choice(list(data.LAYOUTS))
        yield _case(group, random, random.choice(model.MOVES), dtype, (2, 3), layout=layout)


def roots_and_shapes(group, random):
    for name, root in itertools.product(model.ROOTED, range(group.size)):
        yield _case(group, random, name, FLOAT32, (5,), root=root)
    for name, shape in itertools.product(CALLS, [(), (0,), (2, 0), (1, 3, 1, 2)]):
        yield _case(group, random, name, random.choice(model.NUMBERS), shape)


def layouts_and_outs(group, random):
    """Each rank takes them in an order of its own, so that unlike layouts meet."""
    variants = [*({"layout": layout, "out": None} for layout in data.LAYOUTS), *({"out": out} for out in data.OUTS)]
    for name, turn in itertools.product(CALLS, range(0, len(variants), group.size)):
        variant = variants[(turn + group.rank) % len(variants)]
        yield _case(group, random, name, random.choice(model.NUMBERS), (3, 4), **variant)


def small_sizes(group, random):
    """Around every power of two, which is where an engine changes its ways."""
    for power, step in itertools.product(range(2, frame_bytes(group).bit_length() - 1), (-1, 0, 1)):
        yield _case(group, random, random.choice(CALLS), np.dtype(np.uint8), (2**power + step,))


def chunk_edges(group, random):
    frame, size = frame_bytes(group), group.size
    for name in CALLS:
        dtype = random.choice([FLOAT32, FLOAT16, np.dtype(np.float64)])
        chunk = frame // max(dtype.itemsize, 4 if name in model.REDUCTIONS else 1)
        outs = random.sample([None, "plain", "in place", random.choice(data.OVERLAPS)], 3)
        for count, out in zip((chunk - 1, chunk, chunk + 1), outs, strict=True):
            if size <= 3 or count > chunk or random.random() < 1 / size:
                yield _case(group, random, name, dtype, (count,), op=random.choice(["sum", "mean"]), out=out)
    # Slices of which only some have a second chunk, and then more chunks than a channel holds.
    for name, count in itertools.product(("all_reduce", "reduce"), (frame // 4 * size + 1, frame // 4 * 5 + 3)):
        yield _case(group, random, name, FLOAT32, (count,), op="sum", out=random.choice([None, "in place"]))
    for name in ("broadcast", "scan"):
        yield _case(group, random, name, FLOAT32, (frame // 4 * 5 + 3,), op="sum", out="in place")


def algorithm_edges(group, random):
    for name, dtype in itertools.product(("all_reduce", "reduce"), (FLOAT32, FLOAT16)):
        for edge in _edges(name, group._context.planner.layout, dtype.itemsize):
            for count, out in zip((edge - 1, edge), random.sample([None, "in place"], 2), strict=True):
                yield _case(group, random, name, dtype, (count,), op=random.choice(["sum", "mean"]), out=out)
    for name in ("all_gather", "all_to_all"):
        for edge in _edges(name, group._context.planner.layout, FLOAT32.itemsize):
            for count, out in (edge - 1, "in place"), (edge + group.size, None):
                yield _case(group, random, name, FLOAT32, (count,), out=out)


SWEEPS = {
    sweep.__name__: sweep
    for sweep in (dtypes_and_ops, roots_and_shapes, layouts_and_outs, small_sizes, chunk_edges, algorithm_edges)
}


def run_each_call(group, count):
    random = Random(count)
    _check(group, [_case(group, random, name, FLOAT32, (count,), op="sum") for name in CALLS])
    assert group.all_gather_object(group.rank) == list(range(group.size))
    assert group.all_to_all_v([group.rank] * group.size) == list(range(group.size))


def run_large_moves(group):
    """Blocks that are large enough for a single copy, and end in a short frame."""
    random, calls = Random(0), itertools.product(model.MOVES, ("plain", "in place"))
    for name, out in calls:
        _case(group, random, name, FLOAT32, (3 * 2**19 + 3,), out=out).start(group)()


def run_bfloat16(group):
    dtype, random = model.bfloat16(), Random(group.transport)
    calls = [*itertools.product(model.REDUCTIONS, model.ops_for(dtype)), *((name, None) for name in model.MOVES)]
    _check(group, [_case(group, random, name, dtype, (random.randrange(130, 260),), op=op) for name, op in calls])
    run_every_half(group, dtype)


def run_every_half(group, dtype):
    """Each of the 65,536 values is converted to float32, and some thousands of ties are rounded back."""
    inputs = [(np.arange(2**16, dtype=np.uint16) * odd).view(dtype) for odd in (1, 40503, 3)[: group.size]]
    for op in ("sum", "prod", "mean"):
        model.assert_same(group.all_reduce(inputs[group.rank], op), model.fold(inputs, op), op)


def require_no_vectors(group):
    from collectives._engine import _native

    assert not _native.uses_vectors


def run_as_if_on(group, hosts):
    """The schedules of a job on several hosts, on the engine of this one."""
    runtime = group._membership.runtime
    real, runtime.hosts = runtime.hosts, hosts
    try:
        spread = group.subgroup(range(len(hosts)))
    finally:
        runtime.hosts = real
    with spread:
        run(spread, "algorithm_edges", hosts)
        for root in range(spread.size):
            Case("broadcast", FLOAT32, (1000,), root=root).start(spread)()


def _case(group, random, name, dtype, shape, **fixed):
    drawn = {
        "op": random.choice(model.ops_for(dtype)),
        "root": random.randrange(group.size),
        "seed": random.randrange(10_000),
        "out": random.choice([None, "plain"]),
        "async_op": random.random() < 0.15,
    }
    case = Case(name, dtype, fitted(name, shape, group.size), **drawn | fixed)
    return case if name in model.REDUCTIONS else case._replace(op=None)


def _edges(name, layout, itemsize):
    """The first count of each new algorithm. Found by asking, so that the tests follow when a rule is tuned."""

    for row in choice.for_arrays(layout, name, 0):
        if row.up_to < _LARGEST_PROBED:
            yield row.up_to // itemsize + 1
