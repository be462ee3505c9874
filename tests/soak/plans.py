"""What a soak job does. Its kind and its seed decide everything but the timing."""

from random import Random
from typing import NamedTuple

from tests.soak.faults import DEADLOCKS, DEATHS, ERRORS, MISMATCHES

KINDS = ("valid", "caught", "fatal")


class Plan(NamedTuple):
    kind: str  # valid programs; programs with faults that the ranks catch; or one with a fault that ends the job
    seed: int
    transport: str
    size: int
    programs: int
    faults: list[str]

    @classmethod
    def draw(cls, kind, seed, scale=1.0):
        random, transport = Random(f"{kind} {seed}"), ("auto", "tcp", "zmq")[seed % 3]
        size = random.choices([2, 3, 4, 5, 7, 10], [4, 6, 4, 2, 1, 0.5])[0]
        faults = []
        if kind == "fatal":
            faults = [list(ERRORS)[seed // 3 % len(ERRORS)]]
        elif kind == "caught":
            faults = random.choices(MISMATCHES * 2 + DEADLOCKS, k=round(20 * scale))
            for death in random.choices(DEATHS, k=min(size - 2, 3)):
                faults.insert(random.randint(0, len(faults)), death)
            faults.append(random.choice(DEATHS))
        programs = round((15 if transport == "zmq" else 45) * scale) if kind == "valid" else 0
        return cls(kind, seed, transport, size, programs, faults)
