"""Time many ranks on one host, beside Open MPI through mpi4py. MPICH spins, and is no peer when ranks share cores.

From the project's folder, on an idle machine: python -m tests.benchmarks.full_host
"""

import os
from statistics import geometric_mean

from tests.benchmarks import harness

CALLS = ("all_reduce", "all_gather", "all_to_all", "broadcast")
TARGETS = {16: (2**20, 1.3), 64: (2**16, 1.0)}  # by ranks: the largest size, and the geometric mean


def main():
    options = harness.parser_for(__doc__, rounds=2, ranks="16,64").parse_args()
    for ranks in options.ranks:
        largest, target = TARGETS.get(ranks, TARGETS[64])
        cells = [(call, nbytes, "float32") for call in CALLS for nbytes in options.sizes if nbytes <= largest]
        commands = {
            "Open MPI": [*harness.mpi("openmpi", ranks), *harness.timing("mpi", cells, options.seconds)],
            "collectives": [*harness.ours(ranks), *harness.timing("collectives", cells, options.seconds)],
        }
        times = harness.best_in_turns(commands, options.rounds)
        speedups = [theirs / ours for theirs, ours in zip(*times.values(), strict=True)]
        harness.print_times(f"{ranks} ranks on {len(os.sched_getaffinity(0))} cores", cells, times, speedups)
        harness.print_against_target(f"{ranks} ranks: geometric mean", geometric_mean(speedups), "x", least=target)


if __name__ == "__main__":
    main()
