"""Lists, tuples and dicts of arrays: taken apart, and put together again."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..data import tensors
from ..data.arrays import as_input, as_output
from ..data.type_headers import Dtype, Shape, show

Keys = tuple[Any, ...] | None  # None for a list or a tuple
Specs = tuple[tuple[Dtype, Shape], ...]  # of each array


def unpack(container: Any, name: str) -> tuple[Keys, Sequence[Any]]:
    if isinstance(container, Mapping):
        return tuple(container), list(container.values())
    if isinstance(container, list | tuple):
        return None, list(container)
    raise TypeError(f"{name} must be a list, tuple or dict of arrays, not a {type(container).__name__}")


def repack(model: Any, keys: Keys, arrays: Iterable[Any]) -> Any:
    """A container of the same type as `model`."""
    if keys is None:
        return model._make(arrays) if hasattr(model, "_make") else type(model)(arrays)
    container = copy.copy(model) if isinstance(model, dict) else {}
    for key, array in zip(keys, arrays, strict=True):
        container[key] = array
    return container


def as_inputs(keys: Keys, items: Sequence[Any]) -> list[Array]:
    """Arrays of plain data in native byte order, in any layout."""
    if _are_plain(items):
        return list(items)
    return [as_input(x, _name("xs", keys, index)) for index, x in enumerate(items)]


def spell(keys: Keys) -> tuple[str, ...] | None:
    """The keys as text, which all ranks can compare and sort."""
    return None if keys is None else tuple([repr(key.item() if isinstance(key, np.generic) else key) for key in keys])


def specs_of(arrays: Sequence[Array]) -> Specs:
    return tuple(map(attrgetter("dtype", "shape"), arrays))


def like_each(items: Sequence[Any], arrays: list[Array]) -> list[Any]:
    if not tensors.loaded():
        return arrays
    return [
        tensors.from_array(array) if tensors.is_tensor(x) else array for x, array in zip(items, arrays, strict=True)
    ]


def show_all(names: Sequence[object] | None, specs: Specs, at_most: int = 8) -> str:
    """As in {'w': float32[2, 3], 'b': float32[3]}."""
    shown = [f"{f'{names[index]}: ' if names else ''}{show(*spec)}" for index, spec in enumerate(specs[:at_most])]
    text = ", ".join(shown + [f"and {len(specs) - at_most} more"] * (len(specs) > at_most))
    return f"[{text}]" if names is None else f"{{{text}}}"


class Outs:
    """The user's container `out`."""

    def __init__(self, out: Any) -> None:
        self._given = out
        self._keys, items = unpack(out, "out")
        usual = _are_plain(items) and all(flags.writeable and flags.forc for flags in map(attrgetter("flags"), items))
        self._arrays = (
            list(items) if usual else [as_output(x, _name("out", self._keys, index)) for index, x in enumerate(items)]
        )

    def mismatch(self, keys: Keys, specs: Specs) -> str:
        """Why these results do not fit the container, or "" if they do."""
        own = specs_of(self._arrays)
        if (self._keys, own) == (keys, specs):
            return ""
        if len(specs) != len(own) or (keys is None) != (self._keys is None):
            return f"out is {show_all(self._keys, own)}, but the result is {show_all(keys, specs)}"
        if keys != self._keys and (missing := [key for key in keys or () if key not in self._given]):
            return f"out lacks the key {missing[0]!r}"
        for index, (array, (dtype, shape)) in enumerate(zip(self._in_order(keys), specs, strict=True)):
            if array.shape != shape or dtype not in (array.dtype, array.dtype.newbyteorder("=")):
                given = show(array.dtype, array.shape)
                return f"{_name('out', keys, index)} is {given}, but the result is {show(dtype, shape)}"
        return ""

    def fill(self, keys: Keys, results: Sequence[Array]) -> Any:
        for array, result in zip(self._in_order(keys), results, strict=True):
            array[...] = result
        return self._given

    def _in_order(self, keys: Keys) -> list[Array]:
        if keys == self._keys:
            return self._arrays
        by_key = dict(zip(self._keys or (), self._arrays, strict=True))
        return [by_key[key] for key in keys or ()]


def _are_plain(items: Sequence[Any]) -> bool:
    """A test of all at once, since with hundreds of small arrays a Python call for each costs more than sending."""
    if set(map(type, items)) != {np.ndarray}:
        return False
    return all(dtype.isbuiltin == 1 and dtype.kind != "O" for dtype in set(map(attrgetter("dtype"), items)))


def _name(container: str, keys: Keys, index: int) -> str:
    return f"{container}[{keys[index] if keys else index!r}]"
