"""Thin layers over the plain collectives, loaded on first use.

Each passes a `Label` of its own, so that the ranks are checked on the call that the user made, and not on the
rearranged bytes that travel.
"""

from .axes import all_to_all, gather, reduce_scatter, scatter
from .colors import ranks_of_color
from .exact_sum import fsum
from .grid import Grid
from .many import all_reduce_many, broadcast_many
from .object_folds import reduce_objects
from .shared_arrays import shared_array

__all__ = [
    "Grid",
    "all_reduce_many",
    "all_to_all",
    "broadcast_many",
    "fsum",
    "gather",
    "ranks_of_color",
    "reduce_objects",
    "reduce_scatter",
    "scatter",
    "shared_array",
]
