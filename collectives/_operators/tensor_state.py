"""What lies behind a `Tensor`. The public class is only a handle, and the rest of the layer works on its state.

An array in a state is never written to: `Assign` and `t[i] = v` replace it with another. So tensors, graphs and
transfers under way may share arrays freely. Parameters and views have subclasses, in their own modules.
"""

from collections.abc import Callable
from typing import Any

from .._core.sites import call_site
from .basics.dtypes import Array
from .ir import recording
from .ir.nodes import INPUT, Node
from .ir.recording import Recorder, Traced, Versioned
from .ir.values import Absent, Data, Deferred


class TensorState(Versioned):
    is_parameter = False  # a graph reads a parameter anew on each call

    def __init__(self, data: Data) -> None:
        self.data = data

    def read(self) -> Array:
        """The array itself, which the caller must not change."""
        if recorder := recording.current():
            recorder.watch(self)
        data = self.data
        if isinstance(data, Absent):
            data = self.data = data.fetch()
        return data

    def present_data(self) -> Data:
        """`data`, which a view first brings up to date with its base."""
        return self.data

    def snapshot(self) -> Data:
        """Data for a new tensor, which later writes to this one do not change."""
        return self.present_data()

    def write(self, data: Data) -> None:
        """Replace the values with others of the same shape and dtype."""
        if recorder := recording.current():
            is_computed = isinstance(self.data, Traced) and self.data.node.op != INPUT
            if not is_computed and self not in recorder.made_here:
                raise TypeError(
                    f"SetItem at {call_site()}: a graph cannot change a tensor that comes from outside it, "
                    "nor a view of one. Change a copy, Tensor(x), or use a Parameter."
                )
        self.data = data
        self.version += 1

    def defer(self, fetch: Callable[[], Array]) -> None:
        """Make the next read wait for a transfer, whose result `fetch` returns."""
        self.data = Deferred(self.data.shape, self.data.dtype, fetch)
        self.version += 1

    def node_in(self, recorder: Recorder) -> Node:
        """The node with this tensor's present value. A tensor from outside the graph becomes a constant."""
        data = self.data
        if isinstance(data, Traced):
            return data.node_in(recorder)
        recorder.watch(self)
        return recorder.constant(data, TensorState(data).read)

    def storage(self) -> "Storage | None":
        """What a new view of this tensor shares with the others. Only a parameter needs one."""
        return None

    def to_pickle(self) -> dict[str, Any]:
        """The fields of a pickle or a copy, under the names that the first release gave them."""
        return {"_data": self.present_data()}

    def from_pickle(self, fields: dict[str, Any]) -> None:
        """Remove from `fields` what `to_pickle` put there, apart from the data, and restore it."""


class Storage(Versioned):
    """Shared by the views of one parameter. `set_data` detaches them, and they keep the old values as their base."""

    detached_base: TensorState | None = None

    def detach(self, old: Data) -> None:
        self.detached_base = TensorState(old)
        self.version += 1
