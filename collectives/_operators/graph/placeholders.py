"""Stand-ins for values that another process holds."""

from ..tensor import Remote, Tensor, wrap
from .ir import Node, place


def placeholder(node: Node, fake_shape: bool = False) -> Tensor:
    """A tensor with the node's dtype and shape, or with shape (1,), and no data. Reading it names the holder."""
    if not isinstance(node, Node):
        raise TypeError(f"placeholder needs a node, not {type(node).__name__}")
    return wrap(Remote((1,) if fake_shape else node.shape, node.dtype, place(node), node.name))
