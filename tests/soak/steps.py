"""What random programs are made of.

Every rank draws the same list of steps and plays its own part in each, in order. A step never waits for a later one,
so a program cannot deadlock. `play(group)` makes a rank's calls, and may give a function that awaits and checks them.
"""

import time
from random import Random
from typing import NamedTuple

import numpy as np

import collectives
from tests.support import data, model
from tests.support.helpers import in_threads
from tests.support.model import assert_same


class Parcel(NamedTuple):
    """An array that any rank can make. Where `pickled`, it travels inside an object."""

    dtype: np.dtype
    shape: tuple[int, ...]
    seed: int
    layout: str
    pickled: bool = False

    def values(self):
        return data.values(self.dtype, self.shape, self.seed)

    def zeros(self):
        return data.LAYOUTS["strided" if self.seed % 3 == 0 else "plain"](np.zeros(self.shape, self.dtype))

    def packed(self):
        return {"array": self.values()} if self.pickled else data.LAYOUTS[self.layout](self.values())

    def check(self, got):
        assert_same(got["array"] if self.pickled else got, self.values())

    def send(self, group, dest, tag, blocking):
        """Returns a list of the requests to await."""
        if blocking:
            (group.send_object if self.pickled else group.send)(self.packed(), dest, tag)
            return []
        return [(group.isend_object if self.pickled else group.isend)(self.packed(), dest, tag)]


class Barrier(NamedTuple):
    async_op: bool = False

    def play(self, group):
        request = group.barrier(async_op=self.async_op)
        return request and request.wait


class Collective(NamedTuple):
    cases: list  # one for each rank

    def play(self, group):
        return self.cases[group.rank].start(group)


class Blocks(NamedTuple):
    """A call on objects, or on arrays of any shapes. `parcels[i][j]` is what rank i has for rank j."""

    name: str
    root: int
    parcels: list[list[Parcel]]
    in_place: bool = False

    def play(self, group):
        rank, root, parcels = group.rank, self.root, self.parcels
        pattern, firsts = self.name.rpartition("_")[0], [row[0] for row in parcels]
        mine = [parcel.packed() for parcel in parcels[rank]]
        x, wanted = {
            "broadcast": (mine[0], parcels[root][0]),
            "scatter": (mine, parcels[root][rank]),
            "gather": (mine[0], firsts if rank == root else None),
            "all_gather": (mine[0], firsts),
            "all_to_all": (mine, [row[rank] for row in parcels]),
        }[pattern]
        options = {}
        if self.in_place and wanted:
            options["out"] = [each.zeros() for each in wanted] if isinstance(wanted, list) else wanted.zeros()
        got = getattr(group, self.name)(x, *[root] * (pattern in model.ROOTED), **options)
        got = options.get("out", got)
        if isinstance(wanted, list):
            for parcel, block in zip(wanted, got, strict=True):
                parcel.check(block)
        elif wanted:
            wanted.check(got)
        else:
            assert got is None


class Messages(NamedTuple):
    """Several messages from one rank to another, each with a tag of its own, taken in any order."""

    source: int
    dest: int
    parcels: dict[int, Parcel]  # by tag
    seed: int

    def play(self, group):
        random, sending, receiving = Random(self.seed + group.rank), [], []
        if group.rank == self.source:
            for tag, parcel in self.parcels.items():
                sending += parcel.send(group, self.dest, tag, blocking=random.random() < 0.5)
        left = dict(self.parcels) if group.rank == self.dest else {}
        while left:
            tag = random.choice(list(left))
            # With any tag, the earliest message that is left must come.
            any_tag = tag == next(iter(left)) and random.random() < 0.5
            source = self.source if any_tag or random.random() < 0.5 else collectives.ANY
            receiving += self._receive(group, left.pop(tag), (source, collectives.ANY if any_tag else tag), random)

        def check():
            while receiving:
                request, parcel = receiving.pop(collectives.wait_any([request for request, _ in receiving]))
                parcel.check(request.wait())
            collectives.wait_all(sending)

        return check

    def _receive(self, group, parcel, pattern, random):
        if random.random() < 0.2:
            status = group.probe(*pattern)
            assert (status.source, status.shape) == (self.source, None if parcel.pickled else parcel.shape), status
        layout = random.choice([None, None, "plain", "strided"])
        out = layout and data.LAYOUTS[layout](np.zeros(parcel.shape, parcel.dtype))
        if parcel.pickled and random.random() < 0.5:
            return [(group.irecv_object(*pattern), parcel)]
        if parcel.pickled:
            parcel.check(group.recv_object(*pattern))
            return []
        if random.random() < 0.5:
            request = group.irecv(*pattern, out=out)
            if random.random() < 0.7 or not request.cancel():
                return [(request, parcel)]
        parcel.check(group.recv(*pattern, out=out))
        return []


class Shift(NamedTuple):
    distance: int
    tag: int
    parcels: list[Parcel]

    def play(self, group):
        source, dest = (group.rank - self.distance) % group.size, (group.rank + self.distance) % group.size
        self.parcels[source].check(group.sendrecv(self.parcels[group.rank].packed(), dest, source, self.tag))


class Funnel(NamedTuple):
    """Every rank sends to one, which takes whatever comes. A barrier keeps later messages out of it."""

    dest: int
    parcels: list[list[Parcel]]

    def play(self, group):
        for parcel in self.parcels[group.rank]:
            parcel.send(group, self.dest, 0, blocking=True)
        left = [list(row) for row in self.parcels] if group.rank == self.dest else []
        while any(left):
            x, status = group.recv(status=True)
            left[status.source].pop(0).check(x)
        group.barrier()


class Split(NamedTuple):
    colors: list[int | None]
    keys: list[int]

    def play(self, group):
        color = self.colors[group.rank]
        new = group.split(color, self.keys[group.rank])
        if color is None:
            assert new is None
            return
        with new:
            ranks = sorted(
                (rank for rank in range(group.size) if self.colors[rank] == color), key=self.keys.__getitem__
            )
            assert new.all_gather(group.rank).tolist() == ranks


class ObjectFold(NamedTuple):
    """Joins lists, so that the order of the fold shows."""

    root: int | None

    def play(self, group):
        got = group.all_reduce_object([group.rank]) if self.root is None else self._reduce(group)
        assert got == (list(range(group.size)) if self.root in (None, group.rank) else None)

    def _reduce(self, group):
        return group.reduce_object([group.rank], root=self.root)


class Chain(NamedTuple):
    """A shift that does not wrap around, so the ranks at the ends have None for a peer."""

    tag: int
    blocking: bool

    def play(self, group):
        source, dest = group.rank - 1 if group.rank else None, group.rank + 1 if group.rank + 1 < group.size else None
        if self.blocking:
            group.send(group.rank, dest, self.tag)
            got = group.recv(source, self.tag)
        else:
            got, _ = collectives.wait_all([group.irecv(source, self.tag), group.isend(group.rank, dest, self.tag)])
        assert got == source


class SharedTable(NamedTuple):
    length: int

    def play(self, group):
        with group.split_by_host() as host:  # a call on it would wait for ranks that a fault has kept from making it
            assert host.ranks == group.ranks
        table = group.shared_array((group.size, self.length), int)
        assert not table[group.rank].any()
        table[group.rank] = group.rank + 1
        group.barrier()
        assert (np.arange(group.size) + 1 == table.T).all()


class Delay(NamedTuple):
    rank: int
    seconds: float

    def play(self, group):
        if group.rank == self.rank:
            time.sleep(self.seconds)


class Crossfire(NamedTuple):
    """Threads that send and receive on one group at once."""

    shifts: list[Shift]

    def play(self, group):
        in_threads(lambda shift: shift.play(group), self.shifts)
