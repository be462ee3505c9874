"""The simple passes. Like all passes, they return a new graph and leave their input untouched."""

from typing import Any

from ..._core.sites import call_site
from ..basics.errors import MISTAKES, blame
from ..communication import groups
from ..ir.graph import Graph, rewrite
from ..ir.nodes import COMMUNICATION, OUTPUT, Node, has_effect


def attach_group_ranks(graph: Graph) -> Graph:
    """Return a copy of `graph` whose communication nodes have `group_rank_ids`, the world ranks of their groups.

    Before `init`, the copy is unchanged.

    >>> whole = graph.Graph()
    >>> node = whole.add("AllReduce", shape=(2,), dtype=np.float32)
    >>> graph.attach_group_ranks(whole)
    AllReduce_0: float32[2] = AllReduce(group_rank_ids=[0, 1])
    """
    is_started = groups.is_started()

    def changes(node: Node) -> dict[str, Any]:
        attrs = dict(node.attrs)
        if is_started and node.op in COMMUNICATION:
            attrs["group_rank_ids"] = list(_group_of(node).ranks)
        return {"attrs": attrs}

    return rewrite(graph, changes)


def _group_of(node: Node) -> groups.NamedGroup:
    name = node.attrs.get("group") or ""
    try:
        # A recorded node, which has a site, had its group checked then, and only the group's members may know it.
        if node.label and (node.site or name in groups.WORLD_NAMES):
            return groups.find_on(node.label, name)
        return groups.find(name)
    except MISTAKES as error:
        raise blame(error, node.name, node.site or call_site()) from None


def prune(graph: Graph) -> Graph:
    """Drop what neither an output, nor communication, nor an Assign needs."""
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in needed or node.op == OUTPUT or has_effect(node):
            needed.add(node)
            needed.update(node.inputs)
    return Graph(node for node in graph.nodes if node in needed)
