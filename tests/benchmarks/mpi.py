"""Time our calls beside MPICH and Open MPI, both through mpi4py, on one host.

From the project's folder, on an idle machine: python -m tests.benchmarks.mpi
All get the same preallocated buffers, and all results are checked. They take turns, and a time is the best of the
rounds' medians. A speed-up is the faster MPI's time over ours, cell by cell.
"""

import math
from statistics import geometric_mean

from collectives._bench.calls import show_bytes
from launcher._commands.bench import parse_calls
from tests.benchmarks import harness

CALLS = "all_reduce,all_gather,reduce_scatter,broadcast,gather,all_to_all,sendrecv"
TARGETS = {"auto": (2.0, 0.9), "tcp": (1.3, 0.85)}  # for the geometric mean, and for the lowest cell
MEDIA = {"auto": "shared memory", "tcp": "TCP"}


def compare(transport, ranks, options):
    """The speed-up in each cell."""
    cells = [(call, nbytes, options.dtype) for call in options.calls for nbytes in options.sizes]
    commands = {
        title: [*harness.mpi(name, ranks, transport), *harness.timing("mpi", cells, options.seconds)]
        for name, title in harness.MPIS.items()
    }
    commands["collectives"] = [*harness.ours(ranks, transport), *harness.timing("collectives", cells, options.seconds)]
    times = harness.best_in_turns(commands, options.rounds)
    speedups = [min(theirs) / ours for *theirs, ours in zip(*times.values(), strict=True)]
    harness.print_times(f"{ranks} ranks, {transport}, {options.dtype}", cells, times, speedups)
    return dict(zip(cells, speedups, strict=True))


def summarise(transport, by_ranks):
    speedups = {
        f"{harness.name_of(cell)} on {ranks} ranks": speedup
        for ranks, cells in by_ranks.items()
        for cell, speedup in cells.items()
    }
    mean, lowest = TARGETS[transport]
    print()
    harness.print_against_target(f"{transport}: geometric mean", geometric_mean(speedups.values()), "x", least=mean)
    harness.print_against_target(f"{transport}: lowest cell", min(speedups.values()), "x", least=lowest)
    lost = sorted((speedup, name) for name, speedup in speedups.items() if speedup < 1)
    print(f"{transport}: we lose in {len(lost)} of {len(speedups)} cells")
    for speedup, name in lost:
        print(f"  {speedup:.2f}x  {name}")


def plot(results, options):
    """One grid of speed-ups for each transport and number of ranks: blue where we win, red where we lose."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.3 + 3.2 * len(options.ranks), 0.4 + 2.3 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), len(options.ranks), sharex=True, sharey=True, squeeze=False)
    for row, (transport, by_ranks) in zip(panels, results.items(), strict=True):
        for panel, (ranks, cells) in zip(row, by_ranks.items(), strict=True):
            grid = [[cells[call, nbytes, options.dtype] for nbytes in options.sizes] for call in options.calls]
            panel.imshow([list(map(math.log2, line)) for line in grid], cmap="RdBu", vmin=-3, vmax=3, aspect="auto")
            for y, line in enumerate(grid):
                for x, speedup in enumerate(line):
                    colour = "white" if abs(math.log2(speedup)) > 1.8 else "black"
                    text = f"{speedup:.2f}" if speedup < 1.05 else f"{speedup:.1f}"
                    panel.text(x, y, text, ha="center", va="center", color=colour, fontsize=9)
            panel.set_title(f"{MEDIA[transport]}, {ranks} ranks", fontsize=10)
            panel.set_xticks(range(len(options.sizes)), map(show_bytes, options.sizes), fontsize=9)
            panel.set_yticks(range(len(options.calls)), options.calls, fontsize=9)
            panel.tick_params(length=0)
    figure.suptitle(f"Speed-up over the faster MPI, {options.dtype}", fontsize=11)
    figure.savefig(options.plot, dpi=100)


def main():
    parser = harness.parser_for(__doc__, rounds=2)
    parser.add_argument("--transport", choices=list(TARGETS), help="default: both")
    parser.add_argument("--calls", type=parse_calls, default=CALLS)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()

    transports = [options.transport] if options.transport else TARGETS
    results = {each: {ranks: compare(each, ranks, options) for ranks in options.ranks} for each in transports}
    for transport, by_ranks in results.items():
        summarise(transport, by_ranks)
    if options.plot:
        plot(results, options)


if __name__ == "__main__":
    main()
