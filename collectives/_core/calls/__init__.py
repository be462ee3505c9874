"""The methods of `Group` that communicate. Each is one thin frame over the calls that do the work.

Each module has one base class of `Group`. It has the same name, so that Python's own errors say `Group.all_reduce()`.
Where the type of a result depends on the arguments, a stub beside the module has the overloads.
"""

from functools import cache
from types import ModuleType


@cache
def conveniences() -> ModuleType:
    """They are loaded on first use, since most jobs need none."""
    from .. import conveniences

    return conveniences
