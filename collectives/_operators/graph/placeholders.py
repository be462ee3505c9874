"""Stand-ins for values that another process holds."""

from ..ir.nodes import Node, place
from ..ir.values import Remote
from ..tensor import Tensor, wrap


def placeholder(node: Node, fake_shape: bool = False) -> Tensor:
    """Return a tensor without data, with the dtype and shape of `node`, or with shape (1,) if `fake_shape`.

    Reading it raises an error that names the process that holds the value.

    >>> graph.placeholder(graph.Graph().add("Input", shape=(2,), dtype=np.float32))
    Tensor(shape=(2,), dtype=float32, value=<held by (0, MS_WORKER)>)
    """
    if not isinstance(node, Node):
        raise TypeError(f"placeholder needs a node, not {type(node).__name__}")
    return wrap(Remote((1,) if fake_shape else node.shape, node.dtype, place(node), node.name))
