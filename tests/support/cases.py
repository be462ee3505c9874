"""One call of an array collective: made on a real rank, and compared with the model."""

from typing import Any, NamedTuple

import numpy as np

from tests.support import data, model


class Case(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    op: Any = None
    root: int = 0
    seed: int = 0
    # Ranks need not agree on the rest.
    layout: str = "plain"
    out: str | None = None
    async_op: bool = False

    def start(self, group):
        """Make the call, and return a function that awaits the result and checks it."""
        rank, size = group.rank, group.size
        inputs = [data.values(self.dtype, self.shape, self.seed + peer) for peer in range(size)]
        wanted = model.result(self.name, inputs, rank, self.op, self.root)
        x, out = self._arrays(inputs[rank], wanted, rank)
        if self.name in ("broadcast", "scatter") and rank != self.root and self.seed % 2:
            x = None
        before = None if x is None or (self.out in data.OVERLAPS and wanted is not None) else x.copy()
        returned = self._call(group, x, out)

        def check():
            got = returned.wait() if self.async_op else returned
            try:
                model.assert_same(got, wanted, self.op)
                if wanted is not None and out is not None:
                    assert got is out, "out was not returned"
                elif wanted is not None:
                    data.assert_fresh(got, x)
                if before is not None:
                    model.assert_same(x, before)
            except AssertionError as error:
                error.add_note(f"on rank {rank} of {size}, in {self}")
                raise

        return check

    def _arrays(self, mine, wanted, rank):
        if self.out in data.OVERLAPS:
            return data.overlapping(mine, mine.shape if wanted is None else wanted.shape, self.out, rank)
        x = data.LAYOUTS[self.layout](mine)
        if self.out is None:
            return x, None
        stale = np.zeros(3, np.int8) if wanted is None else data.values(wanted.dtype, wanted.shape, self.seed - 1)
        return x, data.WRITABLE_LAYOUTS[self.out](stale)

    def _call(self, group, x, out):
        options = {"out": out, "async_op": self.async_op}
        if self.name in model.REDUCTIONS:
            options["op"] = self.op
        if self.name in model.ROOTED:
            options["root"] = self.root
        if self.name == "exclusive_scan":
            return group.scan(x, exclusive=True, **options)
        return getattr(group, self.name)(x, **options)


def fitted(name, shape, size):
    """`shape`, or for a call that cuts axis 0 the shape whose blocks have it."""
    return (size * (shape[0] if shape else 1), *shape[1:]) if name in model.CUTTING else shape
