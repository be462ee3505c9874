"""Time our torch backend, and the zmq engine, beside torch.distributed on gloo.

As root, from the project's folder, on an idle machine: python -m tests.benchmarks.gloo
torch asks the DNS server, so all of it runs on the loopback-only test host. The contenders take turns, results are
checked, and a time is the best of the rounds' medians.

With --against FOLDER, the backend of another checkout of this project takes part too. Build its extension in place
first, as `make .venv/installed` does. The targets then printed are those against version 0.1.0.
"""

import tempfile
from pathlib import Path

from tests.benchmarks import harness
from tests.benchmarks.timed_rank import DDP_STEP
from tests.cluster.testbed import Hosts
from tests.jobs import ROOT

ZMQ_TARGET_BYTES = 64 << 10  # larger sizes are only reported


def compare(hosts, ranks, options):
    reductions = [("all_reduce", nbytes, "float32") for nbytes in options.sizes]
    with_step = [*reductions, (DDP_STEP, 0, "float32")]

    def command(transport, library, cells):
        words = [*harness.ours(ranks, transport), *harness.timing(library, cells, options.seconds)]
        return hosts.command("h0", "env", "GLOO_SOCKET_IFNAME=lo", *words)

    commands = {
        "gloo": command("auto", "torch on gloo", with_step),
        "collectives": command("auto", "torch on collectives", with_step),
        "zmq engine": command("zmq", "collectives", reductions),
    }
    if options.against:
        program = options.against / harness.RANK.relative_to(ROOT)
        words = [*harness.ours(ranks), program, *harness.timing("torch on collectives", with_step, options.seconds)[1:]]
        commands["other"] = hosts.command("h0", "env", f"PYTHONPATH={options.against}", *words)
    times = harness.best_in_turns(commands, options.rounds)

    def against_gloo(name, title, cells):
        pair = {"gloo": times["gloo"][: len(cells)], name: times[name]}
        speedups = [gloo / ours for gloo, ours in zip(*pair.values(), strict=True)]
        harness.print_times(f"{ranks} ranks, {title}", cells, pair, speedups)
        return speedups

    *through_torch, step = against_gloo("collectives", "through torch", with_step)
    harness.print_against_target("all_reduce through torch, lowest speed-up", min(through_torch), "x", least=1)
    harness.print_against_target("DDP step", step, "x", least=1.3)
    by_size = zip(options.sizes, against_gloo("zmq engine", "pure Python", reductions), strict=True)
    if small := [speedup for nbytes, speedup in by_size if nbytes <= ZMQ_TARGET_BYTES]:
        harness.print_against_target("zmq engine up to 64 KiB, lowest speed-up", min(small), "x", least=1)
    if options.against:
        against_other(ranks, with_step, {name: times[name] for name in ("other", "collectives")})


def against_other(ranks, cells, times):
    *speedups, step = [other / ours for other, ours in zip(*times.values(), strict=True)]
    harness.print_times(f"{ranks} ranks, the other checkout", cells, times, [*speedups, step])
    harness.print_against_target(f"{harness.name_of(cells[0])} through torch", speedups[0], "x", least=2)
    harness.print_against_target("DDP step", step, "x", least=1)


def main():
    parser = harness.parser_for(__doc__, rounds=2)
    parser.add_argument("--against", type=lambda text: Path(text).resolve(), metavar="FOLDER", help="see above")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Hosts(folder) as hosts:
        for ranks in options.ranks:
            compare(hosts, ranks, options)


if __name__ == "__main__":
    main()
