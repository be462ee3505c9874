"""Pickles that the first release made of graphs, and of parameters with an owner, look for these classes here."""

from ..ir.graph import Graph as Graph
from ..ir.nodes import Edge as Edge
from ..ir.nodes import Label as Label
from ..ir.nodes import Node as Node
