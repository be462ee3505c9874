"""Arguments and results, which may be nested in tuples, lists and dicts."""

from collections.abc import Callable
from operator import is_
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with each leaf replaced. A container in which nothing changes is given back itself."""
    if not isinstance(tree, tuple | list | dict):
        return function(tree)
    old = list(tree.values()) if isinstance(tree, dict) else tree
    new = [map_leaves(function, item) for item in old]
    if all(map(is_, old, new)):
        return tree
    if isinstance(tree, dict):
        return dict(zip(tree, new, strict=True))
    return getattr(tree, "_make", type(tree))(new)  # a named tuple stays one


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, tuple | list | dict):
        return [tree]
    return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
