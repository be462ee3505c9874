"""A coordinator with a clock of its own and scripted ranks: no sockets and no processes."""

import zlib

from collectives import __version__
from collectives._control.coordinator.roster import DumpStacks, Say, Tell
from collectives._control.coordinator.state_machine import Coordinator
from collectives._control.protocol import messages as m
from collectives._control.protocol.records import CallHistory, Calls, Failure, Snapshot, Wait

MAIN_THREAD = m.Thread(1, "MainThread", True, "train.py:7", "", main=True)


def call(name="all_reduce", site="train.py:88", **terms):
    terms = {"call": name, "dtype": "float32", "shape": "1024", "op": "sum"} | terms
    root = f", root={terms['root']}" if "root" in terms else ""
    return f"{name}({terms['dtype']}[{terms['shape']}], {terms['op']}{root})", site, terms


def history(members, *calls, group=0, repeats=1, remembered=99, failed=False):
    """Of `calls` in order, the first of them made `repeats` times."""
    runs, first, digest = [], 1, 0
    for text, site, terms in calls:
        count, check = repeats if first == 1 else 1, zlib.crc32(repr(terms).encode())
        runs.append(Calls(first, count, check, text, site, terms))
        first, digest = first + count, zlib.crc32(repr([check] * count).encode(), digest)
    return CallHistory(group, tuple(members), first - 1, digest, runs[-remembered:], failed)


class Simulation:
    """Ranks answer each query with the state that they last showed, unless they are in `silent`."""

    def __init__(self, size, meet=True, **options):
        self.size, self.everyone = size, tuple(range(size))
        self.coordinator = Coordinator(size, "head", **options)
        self.now = 0.0
        self.inboxes = {}
        self.said, self.dumped, self.silent = [], [], set()
        self.states = {rank: self.state() for rank in self.everyone}
        if meet:
            for rank in self.everyone:
                self.hello(rank)

    def hello(self, rank, peer=None, host="head", **changes):
        hello = m.Hello(__version__, rank, self.size, host, 300.0, {"port": 5000 + rank})
        self.send(rank if peer is None else peer, hello._replace(**changes))

    def send(self, peer, message):
        self.coordinator.receive(str(peer).encode(), m.FROM_RANK.decode(m.FROM_RANK.encode(message)), self.now)
        self.advance()

    def state(self, waits=(), histories=(), threads=(), moves=0, sent=None, taken=None):
        counts = [[[(given or {}).get(rank, 0) for rank in self.everyone]] for given in (sent, taken)]
        snapshot = Snapshot(list(waits), tuple({rank for wait in waits for rank in wait.on}), moves, *counts)
        return m.State(0, snapshot, [MAIN_THREAD._replace(in_library=bool(waits)), *threads], list(histories))

    def block(self, rank, on, text="recv()", group=0, number=0, bounded=False, from_any=False, **state):
        wait = Wait(1, group, self.everyone, number, text, "train.py:7", tuple(on), 0.3, bounded, from_any=from_any)
        self.states[rank] = self.state([wait], **state)
        self.send(rank, self.states[rank])

    def fail(self, rank, cause, peer, number=0, history=None, detail=""):
        failure = Failure(cause, 0, self.everyone, number, peer, "barrier()", "train.py:9", detail)
        self.send(rank, m.Failed(1, failure, history))

    def leave(self, rank, *histories, crash="", status=0):
        for each in histories:
            self.send(rank, m.Closed([each]))
        self.send(rank, m.Goodbye(9, crash))
        if status is not None:
            self.exit(rank, status)

    def exit(self, rank, status):
        self.coordinator.exited(rank, status, self.now)
        self.advance()

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.coordinator.deadline()) is not None and deadline <= end:
            assert deadline > self.now, "the coordinator would spin"
            self._move_to(deadline)
        self._move_to(end)

    def _move_to(self, time):
        for rank, state in self.states.items():
            waits = [wait._replace(seconds=wait.seconds + time - self.now) for wait in state.snapshot.waits]
            self.states[rank] = state._replace(snapshot=state.snapshot._replace(waits=waits))
        self.now = time
        self.advance()

    def advance(self):
        queries = []
        for action in self.coordinator.advance(self.now):
            match action:
                case Say(text):
                    self.said.append(text)
                case DumpStacks(ranks):
                    self.dumped += ranks
                case Tell(peers, message):
                    for peer in map(bytes.decode, peers):
                        self.inboxes.setdefault(peer, []).append(m.TO_RANK.decode(m.TO_RANK.encode(message)))
                        if isinstance(message, m.Query) and peer.isdigit() and int(peer) not in self.silent:
                            queries.append((int(peer), message.number))
        for rank, number in queries:
            self.states[rank] = self.states[rank]._replace(query=number)
            self.send(rank, self.states[rank])

    def got(self, peer, kind):
        return [message for message in self.inboxes.get(str(peer), []) if isinstance(message, kind)]

    def error(self, rank):
        """The first report that `rank` was given, or None."""
        return next((message.report for message in self.got(rank, m.Explained | m.FailGroup)), None)
