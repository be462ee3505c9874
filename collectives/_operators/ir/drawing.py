"""Graphviz drawings of what runs where."""

from collections import defaultdict

from .nodes import COMMUNICATION, PARAMETER, ROLES, Label, Node, is_everywhere, place, type_text


def draw(nodes: list[Node]) -> str:
    """DOT text. Edges between processes are red; a constant or parameter is drawn wherever it is used."""
    is_split = any(node.label for node in nodes)
    boxes: dict[Label, dict[str, Node]] = defaultdict(dict)
    arrows = []

    def box(node: Node, label: Label) -> str:
        name = _quoted(f"{node.name}_{label.rank}_{label.role}")
        boxes[label][name] = node
        return name

    used = {value for node in nodes for value in node.inputs}
    for node in nodes:
        if is_everywhere(node) and node in used:
            continue
        head = box(node, place(node))
        for value in dict.fromkeys(node.inputs):
            origin = place(node if is_everywhere(value) else value)
            style = "" if origin == place(node) else ' [color="#c0392b", penwidth=2]'
            arrows.append(f"  {box(value, origin)} -> {head}{style};")

    lines = [
        "digraph {",
        '  fontname="Helvetica"; newrank=true; ranksep=0.3;',
        '  node [fontname="Helvetica", shape=box, style="rounded,filled"];',
    ]
    for label in sorted(boxes, key=lambda label: (ROLES.index(label.role), label.rank)):
        lines.append(f"  subgraph cluster_{label.rank}_{label.role} {{")
        lines.append(f'    label="{label if is_split else "every process"}"; style=filled; color="#eeeeee";')
        lines += [f"    {name} [{_looks(node)}];" for name, node in boxes[label].items()]
        lines.append("  }")
    return "\n".join([*lines, *arrows, "}", ""])


def _looks(node: Node) -> str:
    title = f"{node.name}: {node.attrs['name']}" if node.op == PARAMETER and "name" in node.attrs else node.name
    colour = "#fdebd0" if node.op == PARAMETER else "#d6eaf8" if node.op in COMMUNICATION else "white"
    text = _quoted(f"{title}\n{type_text(node)}".replace("&", "&amp;"))
    return f'label={text}, fillcolor="{colour}"'


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
