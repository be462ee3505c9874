"""The parts of costs.py that read the schedules of a job too large to run here."""

import math
import timeit
from collections import Counter
from functools import partial

from collectives._bench.calls import show_bytes
from collectives._engine.startup import frame_and_ring_bytes
from collectives._schedules import choice, moves
from collectives._schedules.plans import Element, compile_plan
from collectives._schedules.steps import INPUT, OUTPUT, WHOLE, Layout, Send, Span
from tests.benchmarks import harness

FLOAT32_SUM = Element("float32", "sum", 4, 4)
SCHEDULES = {
    "barrier": lambda layout, nbytes: moves.barrier(layout),
    "broadcast": lambda layout, nbytes: moves.broadcast(layout, 0, Span(INPUT, 0, WHOLE), Span(OUTPUT, 0, WHOLE)),
    "all_reduce": lambda layout, nbytes: choice.all_reduce(layout, nbytes // 4, 4),
}
SMALL = [("barrier", 0), ("broadcast", 16), ("all_reduce", 16)]
LARGE = [("broadcast", 16 << 20), ("all_reduce", 64 << 10), ("all_reduce", 16 << 20)]


def add_options(parser):
    network = parser.add_argument_group("the job and the network for plans and estimate")
    network.add_argument("--simulated", type=int, default=1024, help="ranks")
    network.add_argument("--per-host", type=int, default=8, help="ranks on each host")
    network.add_argument("--latency", type=float, default=25, help="one way, in microseconds")
    network.add_argument("--gbits", type=float, default=25, help="of each host's link, each way")
    network.add_argument("--overhead", type=float, default=3, help="microseconds to send or take one message")


def layouts(options):
    hosts = tuple(rank // options.per_host for rank in range(options.simulated))
    return [Layout(rank, hosts) for rank in range(options.simulated)]


def frame_bytes(layout):
    return frame_and_ring_bytes(layout.hosts, "auto")[0]


def plans(options):
    def build(call, layout, nbytes):
        compile_plan(SCHEDULES[call](layout, nbytes), range(layout.size), frame, FLOAT32_SUM)

    every = layouts(options)
    frame = frame_bytes(every[0])
    for call, nbytes in SMALL + LARGE:
        builds = (partial(build, call, layout, nbytes) for layout in (every[0], every[len(every) // 2], every[-1]))
        slowest = max(min(timeit.repeat(each, number=1, repeat=options.rounds)) for each in builds)
        what = f"{harness.name_of((call, nbytes))}, {len(every):,} ranks: time to build a plan"
        harness.print_against_target(what, slowest * 1e3, "ms", most=20)
    for call, nbytes in SMALL:
        rounds = max(len(SCHEDULES[call](layout, nbytes)) for layout in every) - 1
        what = f"{harness.name_of((call, nbytes))}, {len(every):,} ranks: rounds, against 2 log2 N"
        harness.print_against_target(what, rounds, "", most=2 * math.log2(len(every)))


def estimate(options):
    """The sum of three terms, which in a real job partly overlap. Memory and folding count as free.

    One latency for each round that crosses the network, the busiest link's bytes, and the busiest rank's messages.
    """
    print(
        f"\nAn estimate, not a measurement: {options.simulated:,} ranks, {options.per_host} on each host, "
        f"{options.latency:g} us of latency, {options.gbits:g} Gbit/s, {options.overhead:g} us for each message"
    )
    print(f"{'':24}{'network rounds':>16}{'busiest link':>16}{'most messages':>16}{'microseconds':>16}")
    for call, nbytes in SMALL + LARGE:
        rounds, link_bytes, messages = traffic(call, nbytes, layouts(options))
        total = rounds * options.latency + link_bytes * 8e-3 / options.gbits + messages * options.overhead
        print(
            f"{harness.name_of((call, nbytes)):24}{rounds:16,}{show_bytes(link_bytes):>16}{messages:16,}{total:16,.0f}"
        )


def traffic(call, nbytes, layouts):
    """Counts as messages the frames into which the engine cuts each send."""
    crossing, links, messages = set(), Counter(), Counter()
    frame = frame_bytes(layouts[0])
    for layout in layouts:
        home = layout.hosts[layout.rank]
        for number, steps in enumerate(SCHEDULES[call](layout, nbytes)):
            for peer, span, _ in (step for step in steps if isinstance(step, Send)):
                size = nbytes if span.length == WHOLE else 4 * span.length
                frames = max(math.ceil(size / frame), 1)
                messages[layout.rank] += frames
                messages[peer] += frames
                if layout.hosts[peer] != home:
                    crossing.add(number)
                    links["from", home] += size
                    links["to", layout.hosts[peer]] += size
    return len(crossing), max(links.values(), default=0), max(messages.values(), default=0)
