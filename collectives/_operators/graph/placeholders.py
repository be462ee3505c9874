"""Stand-ins for values that another process holds."""

from ..ir.nodes import Node, place
from ..ir.values import Remote
from ..tensor import Tensor, wrap


def placeholder(node: Node, fake_shape: bool = False) -> Tensor:
    """A tensor with the node's dtype and shape, or with shape (1,), and no data. Reading it names the holder."""
    if not isinstance(node, Node):
        raise TypeError(f"placeholder needs a node, not {type(node).__name__}")
    return wrap(Remote((1,) if fake_shape else node.shape, node.dtype, place(node), node.name))
