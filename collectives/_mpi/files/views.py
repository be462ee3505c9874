"""A view makes the parts of a file that a rank sees into one stream of bytes."""

import os
from typing import NamedTuple

import numpy as np

from ..data.buffers import Bytes
from ..data.definitions import Definition
from ..data.typemaps import tiled


class View(NamedTuple):
    """Copies of `filetype` tile the file from the byte `disp` on. Offsets count in items of `etype`."""

    disp: int
    etype: Definition
    filetype: Definition
    datarep: str = "native"

    @property
    def unit(self) -> int:
        return self.etype.typemap.size

    def runs(self, offset: int, nbytes: int) -> list[tuple[int, int]]:
        """Where `nbytes` of the stream, from `offset` on, lie in the file, as positions and lengths."""
        tile, start = self.filetype.typemap, offset * self.unit
        if nbytes == 0 or tile.size == 0:
            return []
        if tile.contiguous and tile.extent == tile.size:
            return [(self.disp + tile.true_lb + start, nbytes)]
        first, skipped = divmod(start, tile.size)
        positions, lengths = tiled(*tile.runs, -(-(skipped + nbytes) // tile.size), tile.extent)
        ends = np.cumsum(lengths)
        lows, highs = np.maximum(ends - lengths, skipped), np.minimum(ends, skipped + nbytes)
        positions = positions + self.disp + first * tile.extent + lows - (ends - lengths)
        return list(zip(positions[highs > lows].tolist(), (highs - lows)[highs > lows].tolist(), strict=True))

    def position_of(self, offset: int) -> int:
        return next((position for position, _ in self.runs(offset, 1)), self.disp)

    def end(self, file_size: int) -> int:
        """The first offset that lies wholly past the end of the file."""
        tile = self.filetype.typemap
        if tile.size == 0 or file_size <= self.disp:
            return 0
        positions, lengths = tile.runs
        tiles = max(0, (file_size - self.disp - tile.true_lb) // tile.extent)
        in_last = np.clip(file_size - self.disp - tiles * tile.extent - positions, 0, lengths).sum()
        return -(-(tiles * tile.size + int(in_last)) // self.unit)

    def read(self, descriptor: int, offset: int, into: Bytes) -> int:
        """Returns how many bytes were read, which is fewer at the end of the file."""
        done = 0
        for position, length in self.runs(offset, len(into)):
            start = done
            while done < start + length:
                taken = os.preadv(descriptor, [into[done : start + length].data], position + done - start)
                if taken == 0:
                    return done
                done += taken
        return done

    def write(self, descriptor: int, offset: int, data: Bytes) -> int:
        done = 0
        for position, length in self.runs(offset, len(data)):
            start = done
            while done < start + length:
                done += os.pwrite(descriptor, data[done : start + length].data, position + done - start)
        return done
