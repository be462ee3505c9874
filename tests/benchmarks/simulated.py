"""The parts of costs.py that read the schedules of a job too large to run here."""

import math
import timeit
from collections import Counter, defaultdict, deque
from functools import partial

from collectives._bench.calls import show_bytes
from collectives._engine.framing import Framing
from collectives._schedules import choice
from collectives._schedules.plans import compile_plan
from collectives._schedules.steps import WHOLE, Arrival, Fold, Layout, Recv, Send
from tests.benchmarks import harness

FRAMING = Framing(native=True, shared_memory=True)
SMALL = [("barrier", 0), ("broadcast", 16), ("all_reduce", 16), ("all_gather", 16), ("all_to_all", 16 << 10)]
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
    return [Layout(rank, hosts, shared_memory=True) for rank in range(options.simulated)]


def chosen(call, layout, nbytes):
    return next(row for row in choice.for_arrays(layout, call, 0) if nbytes <= row.up_to)


def plans(options):
    def build(call, layout):
        for row in choice.for_arrays(layout, call, 0):
            compile_plan(row.schedule, FRAMING.chunk_bytes(layout, row.dense))

    every = layouts(options)
    for call, _ in SMALL:
        builds = (partial(build, call, layout) for layout in (every[0], every[len(every) // 2], every[-1]))
        slowest = max(min(timeit.repeat(each, number=1, repeat=options.rounds)) for each in builds)
        what = f"{call}, {len(every):,} ranks: time to build the plans for all sizes"
        harness.print_against_target(what, slowest * 1e3, "ms", most=20)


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
    """Counts as messages the frames into which the engine cuts each send to another host."""
    links, messages, queues = Counter(), Counter(), defaultdict(deque)
    steps = {}
    for layout in layouts:
        _, schedule, dense = chosen(call, layout, nbytes)
        home, frame = layout.hosts[layout.rank], FRAMING.chunk_bytes(layout, dense)
        steps[layout.rank] = deque(step for its in schedule for step in its)
        for peer, span, _ in (step for step in steps[layout.rank] if isinstance(step, Send)):
            size = nbytes if span.parts == WHOLE else len(range(*span.bounds(nbytes)))
            if layout.hosts[peer] != home:
                frames = max(math.ceil(size / frame), 1)
                messages.update({layout.rank: frames, peer: frames})
                links.update({("from", home): size, ("to", layout.hosts[peer]): size})

    # The longest chain of messages between hosts, each of which had to wait for the one before.
    hosts, depth = layouts[0].hosts, Counter()
    while any(steps.values()):
        for rank, left in steps.items():
            while left and all(queues[peer, rank] for peer in senders_of(left[0])):
                step = left.popleft()
                depth[rank] = max([depth[rank], *(queues[peer, rank].popleft() for peer in senders_of(step))])
                if isinstance(step, Send):
                    queues[rank, step.peer].append(depth[rank] + (hosts[rank] != hosts[step.peer]))
    return max(depth.values(), default=0), max(links.values(), default=0), max(messages.values(), default=0)


def senders_of(step):
    if isinstance(step, Fold):
        return [source.peer for source in step.sources if isinstance(source, Arrival)]
    return [step.peer] if isinstance(step, Recv) else []
