"""The MindSpore-style layer, built on `Group`. Users import it through `collectives.ops`, `.nn` and their siblings."""

# Tensors and primitives refer to each other, and that loop must be entered here.
from . import tensor as tensor
