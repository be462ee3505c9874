"""A function and its arguments, on their way to the ranks."""

import linecache
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from .._control.job import MAX_RANKS
from .._core.arguments import check_integer
from .pickling import dump_for_ranks, load_from_caller

_unpacking = False


def check_size(n: Any) -> int:
    size = check_integer(n, "n")
    if not 1 <= size <= MAX_RANKS:
        raise ValueError(f"n is {size}, but a job has 1 to {MAX_RANKS} ranks")
    return size


def pack_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if not callable(fn):
        raise TypeError(f"fn must be a function, not a {type(fn).__name__}")
    if _unpacking:
        raise RuntimeError(
            "a module that the ranks must import starts a job when it is imported, and so each rank would start "
            "another. Move that call to run() into a function, or under `if __name__ == '__main__':`."
        )
    # A notebook's cells are in no file, so the ranks need their text to show it in tracebacks.
    cells = {name: entry for name, entry in linecache.cache.copy().items() if len(entry) == 4 and entry[1] is None}
    home = sys.modules.get(getattr(fn, "__module__", None) or "")
    by_value = home and not _importable(home) and home.__name__ not in cloudpickle.list_registry_pickle_by_value()
    if by_value:
        cloudpickle.register_pickle_by_value(home)
    try:
        return dump_for_ranks((cells, fn, args, kwargs))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"fn, with all that it uses and its arguments, cannot be pickled: {error}") from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(home)


def unpack_call(packed: bytes) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    global _unpacking
    _unpacking = True
    try:
        cells, fn, args, kwargs = load_from_caller(packed)
    finally:
        _unpacking = False
    linecache.cache.update(cells)
    return fn, args, kwargs


def _importable(module: Any) -> bool:
    """Not a module that was loaded from a path, as pytest does, nor one whose own import is making this call."""
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        return False
    package = module.__name__.partition(".")[0]
    return any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
