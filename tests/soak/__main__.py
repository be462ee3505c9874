"""Runs random programs on real ranks until enough calls and planted faults have passed.

See docs/maintainers/testing.md.
"""

import argparse
import itertools
import random
import sys
import threading
import time
from collections import Counter

from tests.soak import jobs
from tests.soak.plans import KINDS
from tests.support.helpers import in_threads


class Soak:
    def __init__(self, calls, faults, seed, scale):
        self._wanted, self._scale = {"calls": calls, "faults": faults}, scale
        self._seeds = {kind: itertools.count(seed) for kind in KINDS}
        self._faulty_kinds = itertools.cycle(["caught", "fatal", "fatal"])
        self._lock = threading.Lock()
        self.totals, self.by_transport, self.by_fault, self.failures = Counter(), Counter(), Counter(), 0

    def work(self):
        while job := self._next_job():
            try:
                plan, calls = jobs.run(*job, self._scale)
            except AssertionError as failure:
                print(f"\nFAILED {failure}\n", flush=True)
                self.failures += 1
                continue
            with self._lock:
                done = {"jobs": 1, "calls": calls, "faults": len(plan.faults)}
                self.totals.update(done)
                self.by_transport.update({(plan.transport, what): count for what, count in done.items()})
                self.by_fault.update(plan.faults)
                print(f"{plan.kind} {plan.seed} passed; so far {_counts(self.totals)}", flush=True)

    def _next_job(self):
        """Serves the goal that is furthest behind."""
        with self._lock:
            unmet = {
                goal: self.totals[goal] / count for goal, count in self._wanted.items() if self.totals[goal] < count
            }
            if not unmet or self.failures >= 5:
                return None
            kind = "valid" if min(unmet, key=unmet.get) == "calls" else next(self._faulty_kinds)
            return kind, next(self._seeds[kind])


def _counts(counter):
    return ", ".join(f"{count:,} {what}" for what, count in counter.items())


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="counted on each rank that makes them")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first job's; random by default")
    parser.add_argument("--jobs", type=int, default=3, help="how many run at once")
    parser.add_argument("--scale", type=float, default=1.0, help="makes each job longer or shorter")
    parser.add_argument("--replay", choices=KINDS, help="run only the job of this kind and --seed")
    options = parser.parse_args()
    if options.replay:
        print(*jobs.run(options.replay, options.seed, options.scale), "calls: passed")
        return 0

    soak, start = Soak(options.calls, options.faults, options.seed, options.scale), time.monotonic()
    in_threads(lambda _: soak.work(), range(options.jobs))
    print(f"\nFrom seed {options.seed}, in {time.monotonic() - start:.0f} s, passed: {_counts(soak.totals)}")
    for transport in sorted({transport for transport, _ in soak.by_transport}):
        print(f"  {transport}: {_counts({what: soak.by_transport[transport, what] for what in soak.totals})}")
    print(f"  faults: {_counts(soak.by_fault) or 'none'}\n{soak.failures} jobs failed")
    return 1 if soak.failures else 0


if __name__ == "__main__":
    sys.exit(main())
