"""Arguments and results, which may be nested in tuples, lists and dicts."""

from collections.abc import Callable
from copy import copy
from operator import is_
from typing import Any

_CONTAINERS = (tuple, list, dict)


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in _items(tree) for leaf in leaves(item)] if isinstance(tree, _CONTAINERS) else [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with each leaf replaced. A container in which nothing changes is returned itself."""
    if not isinstance(tree, _CONTAINERS):
        return function(tree)
    old = _items(tree)
    new = [map_leaves(function, item) for item in old]
    return tree if all(map(is_, old, new)) else _like(tree, new)


def map_anew(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with each leaf replaced, in new containers throughout."""
    if not isinstance(tree, _CONTAINERS):
        return function(tree)
    return _like(tree, [map_anew(function, item) for item in _items(tree)])


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _like(container: Any, items: list[Any]) -> Any:
    """A container of the same type, such as a named tuple or a defaultdict, with other items."""
    if not isinstance(container, dict):
        return getattr(container, "_make", type(container))(items)
    result = copy(container)
    for key, item in zip(container, items, strict=True):
        result[key] = item
    return result
