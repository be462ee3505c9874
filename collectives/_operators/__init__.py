"""The MindSpore-style layer, built on `Group`. Users import it through `collectives.ops`, `.nn` and their siblings."""

import sys

# These register what lower modules look up: the primitives behind a Tensor's operators, and the names by which
# passes know the communication primitives, also in a graph built by hand.
from . import computing as computing
from . import shaping as shaping
from .communication import collective, functional, point_to_point

# Pickles of the first release look for the communication primitives and `P2POp` in these modules.
sys.modules[f"{__name__}.collective"] = collective
sys.modules[f"{__name__}.functional"] = functional
sys.modules[f"{__name__}.pairwise"] = point_to_point
