"""The MindSpore-style layer, built on `Group`. Users import it through `collectives.ops`, `.nn` and their siblings."""

# These register what lower modules look up: the primitives behind a Tensor's operators, and the names by which
# passes know the communication primitives, also in a graph built by hand.
from . import computing as computing
from . import shaping as shaping
from .communication import functional as functional
