"""A call as reports show it. The entry keeps only a signature, and text is made of it when a report needs that."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..._engine.interface import WILDCARD
from ..data.type_headers import Dtype, Shape, show
from ..hashing import hash64
from .elements import Element, element_of
from .routes import FROM_ROOT, REDUCTIONS, ROOTED, Content, Route

AWAITS_LOCK = "Win.Lock"
"""The name of a receive that waits for the release of a lock. Its tag is the rank whose memory is locked."""


@dataclass(eq=False)
class Label:
    text: str
    terms: dict[str, str]  # what the ranks must agree on
    shape: Shape = ()  # of the input, with the axis on which a gather joins it: for advice only
    axis: int = 0
    check: int = field(init=False)

    def __post_init__(self) -> None:
        self.check = hash64(*self.terms.values())

    def extended(self, arguments: str, **terms: str) -> "Label":
        return replace(self, text=f"{self.text[:-1]}, {arguments})", terms=self.terms | terms)


# A collective's route or a message's name; the input's element and shape, if any; and a label that stands in for all.
Signature = tuple[Any, Element | None, Shape | None, Label | None]


def label_of(name: str, dtype: Dtype | None, shape: Shape, op: object, root: int) -> Label:
    """Of a collective on arrays. `dtype` is None in a barrier, and on a rank that learns it from the root."""
    of_input = {} if dtype is None or name in FROM_ROOT else {"dtype": _identity_of(dtype), "shape": str(shape)}
    label = _label(name, name, [] if dtype is None else [show(dtype, shape)], of_input, op, root)
    label.shape = shape
    return label


def along(label: Label, axis: int, uneven: bool, shape: Shape | None = None) -> Label:
    """For a call on another axis than the first, or on uneven blocks. Of a `shape`, that axis may differ."""
    terms = {} if shape is None else {"shape": str((*shape[:axis], 0, *shape[axis + 1 :]))}
    label = label.extended(f"axis={axis}{', uneven=True' if uneven else ''}", **terms, axis=str((axis, bool(uneven))))
    label.axis = axis
    return label


def label_of_collective(signature: Signature) -> Label:
    route: Route = signature[0]
    _, element, shape, label = signature
    if label:
        return label
    op = element.op if element else ""
    if route.content is Content.ARRAYS and element:
        label = label_of(route.name, element.dtype, shape or (), op, route.root)
        return along(label, 0, True, shape or (1,)) if route.on_blocks else label
    if shape is None:
        return _label(route.name, route.kind, [], {}, op, route.root)
    if element:
        terms = {"dtype": str(element.dtype), "count": str(shape[0])}
        return _label(route.name, route.kind, [show(element.dtype, shape)], terms, op, route.root)
    return _label(route.name, route.kind, [f"{shape[0]} bytes"], {"size": str(shape[0])}, op, route.root)


def text_of_message(signature: Signature, sends: bool, peer: int | None, tag: int) -> str:
    name, element, shape, _ = signature
    if name == AWAITS_LOCK:
        return f"{name}({tag})"
    if not sends:
        return f"{name}(source={'ANY' if peer == WILDCARD else peer}, tag={'ANY' if tag == WILDCARD else tag})"
    what = "" if shape is None else f"{show(element.dtype, shape)}, " if element else f"{shape[0]} bytes, "
    return f"{name}({what}dest={peer}, tag={tag})"


def name_of_op(op: object) -> str:
    if callable(op):
        return f"function {getattr(op, '__name__', type(op).__name__)}"
    return str.__str__(op) if isinstance(op, str) else str(op)


def _identity_of(dtype: Dtype) -> str:
    """Equal records may be spelled in several ways."""
    return str(dtype) if dtype.names is None else f"record {element_of(dtype).dtype_check:x}"


def _label(name: str, kind: str, shown: list[str], of_input: dict[str, str], op: object, root: int) -> Label:
    terms = {"call": name, **of_input}
    if kind in REDUCTIONS:
        terms["op"] = name_of_op(op)
        shown = [*shown, terms["op"]]
    if kind in ROOTED:
        terms["root"] = str(root)
        shown = [*shown, f"root {root}"]
    return Label(f"{name}({', '.join(shown)})", terms)
