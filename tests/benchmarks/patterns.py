"""Time what real programs do, beside MPICH and Open MPI through mpi4py, on one host.

From the project's folder, on an idle machine: python -m tests.benchmarks.patterns
Each pattern is written once for each library, in patterns_rank.py, and its result is checked. They take turns, and a
time is the best of the rounds' medians. A speed-up is the faster MPI's time over ours, pattern by pattern.
"""

from pathlib import Path
from statistics import geometric_mean

from tests.benchmarks import harness
from tests.benchmarks.patterns_rank import PATTERNS

RANK = Path(__file__).with_name("patterns_rank.py")
TARGETS = {"auto": (2.0, 0.8), "tcp": (1.3, 0.7)}  # for the geometric mean, and for the lowest pattern


def compare(transport, ranks, names, options):
    def timing(library):
        return [RANK, library, ",".join(names), options.seconds]

    commands = {title: [*harness.mpi(name, ranks, transport), *timing("mpi")] for name, title in harness.MPIS.items()}
    commands["collectives"] = [*harness.ours(ranks, transport), *timing("collectives")]
    commands["--as mpi4py"] = [*harness.ours(ranks, transport), "--as", "mpi4py", *timing("mpi")]
    times = harness.best_in_turns(commands, options.rounds)
    speedups = [(min(mpis) / ours, min(mpis) / layer) for *mpis, ours, layer in zip(*times.values(), strict=True)]
    cells = [(name, 0) for name in names]
    harness.print_times(f"{ranks} ranks, {transport}", cells, times, [ours for ours, _ in speedups])
    return speedups


def main():
    parser = harness.parser_for(__doc__, rounds=2)
    parser.add_argument("--transport", choices=list(TARGETS), help="default: both")
    parser.add_argument("--patterns", type=lambda text: text.split(","), default=list(PATTERNS))
    options = parser.parse_args()
    for transport in [options.transport] if options.transport else TARGETS:
        pairs = [each for ranks in options.ranks for each in compare(transport, ranks, options.patterns, options)]
        speedups, of_layer = zip(*pairs, strict=True)
        mean, lowest = TARGETS[transport]
        print()
        harness.print_against_target(f"{transport}: geometric mean", geometric_mean(speedups), "x", least=mean)
        harness.print_against_target(f"{transport}: lowest pattern", min(speedups), "x", least=lowest)
        harness.print_against_target(f"{transport}: mean --as mpi4py", geometric_mean(of_layer), "x", least=1.2)


if __name__ == "__main__":
    main()
