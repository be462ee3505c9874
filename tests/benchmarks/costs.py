"""Measure what we cost besides the time of a float32 call: other dtypes, fresh results, start-up, memory and scale.

From the project's folder, on an idle machine: python -m tests.benchmarks.costs [PART ...]
"""

import sys
import time
from pathlib import Path

from collectives._bench.calls import show_bytes
from launcher._commands.bench import parse_sizes
from tests.benchmarks import harness, simulated

RANK = Path(__file__).with_name("costs_rank.py")
MIB = 1 << 20
OUR_JOB = "import numpy, collectives; assert collectives.init().all_reduce(numpy.ones(4))[0] == 4"
MPI_JOB = (
    "import numpy; from mpi4py import MPI; out = numpy.empty(4); "
    "MPI.COMM_WORLD.Allreduce(numpy.ones(4), out); assert out[0] == 4"
)


def half_floats(options):
    dtypes = ("float32", "float16", "bfloat16")
    for ranks in options.ranks:
        program = harness.timing("collectives", [("all_reduce", MIB, dtype) for dtype in dtypes], options.seconds)
        single, *halves = harness.best_in_turns({"": [*harness.ours(ranks), *program]}, options.rounds)[""]
        for dtype, seconds in zip(dtypes[1:], halves, strict=True):
            what = f"all_reduce of 1 MiB, {ranks} ranks: {dtype} over float32 ({single * 1e6:.0f} us)"
            harness.print_against_target(what, seconds / single, "x", most=2)


def fresh_results(options):
    for nbytes in options.sizes:
        command = [*harness.ours(2), RANK, "fresh_result", nbytes, options.seconds]
        with_out, without, numpys = harness.best_in_turns({"": command}, options.rounds)[""]
        what = f"all_reduce of {show_bytes(nbytes)}, 2 ranks: extra time without out= ({with_out * 1e6:.2f} us)"
        harness.print_against_target(what, (without - with_out) * 1e6, "us", most=1 + numpys * 1e6)


def unusual_inputs(options):
    command = [*harness.ours(1), RANK, "unusual_inputs", options.seconds]
    plain, *others = harness.best_in_turns({"": command}, options.rounds)[""]
    for name, seconds in zip(("a Python float", "a subclass", "a strided array"), others, strict=True):
        what = f"a small all_reduce of {name}: extra time ({plain * 1e6:.2f} us)"
        harness.print_against_target(what, (seconds - plain) * 1e6, "us", most=3)


def torch_tensors(options):
    command = [*harness.ours(2), RANK, "torch_tensor", options.seconds]
    times = harness.best_in_turns({"": command}, options.rounds)[""]
    for call, array, tensor in zip(("all_reduce(t)", "all_reduce(t, out=t)"), times[::2], times[1::2], strict=True):
        what = f"{call} of 16 B, 2 ranks: extra time for a torch tensor over an array ({array * 1e6:.2f} us)"
        harness.print_against_target(what, (tensor - array) * 1e6, "us", most=10)


def whole_job(options):
    commands = {
        "ours": [*harness.ours(4), sys.executable, "-c", OUR_JOB],
        "MPICH": [*harness.mpi("mpich", 4), "-c", MPI_JOB],
    }
    (ours,), (theirs,) = harness.best_in_turns(commands, 3 * options.rounds, lambda job: [timed(job)[0]]).values()
    what = f"a whole job of 4 ranks: ours ({ours:.3f} s) over MPICH's ({theirs:.3f} s)"
    harness.print_against_target(what, ours / theirs, "x", most=1.3)


def resident_memory(options):
    for transport in ("auto", "tcp"):
        for nbytes in options.large:
            (extra,) = harness.figures([*harness.ours(2, transport), RANK, "resident_memory", nbytes])
            what = f"all_reduce of {show_bytes(nbytes)}, 2 ranks, {transport}: extra resident memory"
            harness.print_against_target(what, extra / MIB, "MiB", most=32)


def many_ranks(options):
    for ranks in (*options.ranks, options.many):
        seconds, (shared,) = timed([*harness.ours(ranks), RANK, "every_collective"], harness.figures)
        harness.print_against_target(f"shared memory for each of {ranks} ranks", shared / ranks / MIB, "MiB", most=8)
    harness.print_against_target(f"{options.many} ranks start, run every collective and end", seconds, "s", most=30)


def timed(command, run=harness.run):
    start = time.perf_counter()
    result = run(command)
    return time.perf_counter() - start, result


PARTS = {
    part.__name__: part
    for part in (
        half_floats,
        fresh_results,
        unusual_inputs,
        torch_tensors,
        whole_job,
        resident_memory,
        many_ranks,
        simulated.plans,
        simulated.estimate,
    )
}


def main():
    parser = harness.parser_for(__doc__, rounds=3)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--large", type=parse_sizes, default="256M,2G", help="sizes for resident_memory")
    parser.add_argument("--many", type=int, default=64, help="ranks for many_ranks")
    simulated.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    for name in options.parts or PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
