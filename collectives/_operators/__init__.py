"""The MindSpore-style layer, built on `Group`. Users import it through `collectives.ops`, `.nn` and their siblings."""

# Tensors and primitives refer to each other, and that loop must be entered here.
from . import tensor as tensor

# isort: split
# Passes know a communication primitive by its name, also in a graph built by hand, so all must have been defined.
from .communication import functional as functional
