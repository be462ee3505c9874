"""Who belongs together in a `split`. Each rank tells the others a few bytes, so that a large group can use a tree."""

import struct
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..arguments import check_integer
from ..entry.labels import Label
from ..entry.routes import Content
from ..membership import Membership

_LABEL = Label("split()", {"call": "split"})
_CHOICE = struct.Struct("<16sq")  # a hash of the color, and the key
_LARGEST_KEY = 2**63 - 1


@lru_cache(256)
def _choice(color: str | int | None, key: int) -> tuple[bytes, Array]:
    hashed = blake2b(repr(color).encode(), digest_size=16).digest()
    return hashed, np.frombuffer(_CHOICE.pack(hashed, key if abs(key) < _LARGEST_KEY else _LARGEST_KEY), np.uint8)


def ranks_of_color(membership: Membership, color: Any, key: Any) -> list[int]:
    """The ranks that passed the same color, in the order of their keys."""
    if isinstance(color, str):
        color = str.__str__(color)  # the value of a subclass, as `==` sees it
    elif color is not None and type(color) is not int:
        color = check_integer(int(color) if isinstance(color, bool | np.bool_) else color, "color")
    key = check_integer(key, "key")
    ours, mine = _choice(color, key)
    context = membership.context

    def exchange() -> list[int]:
        gathered = context.collective("all_gather", mine, "", 0, None, False, _LABEL)
        colors, keys = zip(*_CHOICE.iter_unpack(gathered), strict=True)
        if _LARGEST_KEY in keys:  # some key did not fit
            keys = context.blocks("split", "all_gather", Content.OBJECTS, key, 0, None, False, _LABEL)
        return sorted([rank for rank, theirs in enumerate(colors) if theirs == ours], key=keys.__getitem__)

    return membership.as_one_call(_LABEL.text, exchange)
