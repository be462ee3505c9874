"""The classes, functions and methods of the core API, by name."""

import inspect

import collectives

_CLASSES = ("Group", "Request", "Status", "Grid")
_ERRORS = [name for name in collectives.__all__ if name.endswith("Error")]

PUBLIC = {name: getattr(collectives, name) for name in (*_CLASSES, *_ERRORS, "init", "run", "wait_all", "wait_any")}
PUBLIC |= {
    f"{owner}.{name}": method
    for owner in _CLASSES
    for name, method in inspect.getmembers(PUBLIC[owner], inspect.isfunction)
    if not name.startswith("_")
}
