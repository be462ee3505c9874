"""Arrays whose memory the members on a host share. The first of them makes it, and hands the others its descriptor."""

import math
import mmap
import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..._engine import shared_memory
from ..._engine.interface import Array
from ..arguments import check_integer
from ..data.type_headers import Dtype, Shape
from ..entry.labels import Label, label_of
from ..entry.routes import Content
from ..membership import Membership

_AT_ONCE = 128  # descriptors in flight count towards a user's limit on open files


def shared_array(membership: Membership, shape: Any, dtype: Any) -> Array:
    shape = tuple(check_integer(n, "a length in shape") for n in (shape if isinstance(shape, Iterable) else [shape]))
    dtype = np.empty(0, dtype).dtype if np.dtype(dtype).subdtype is None else np.dtype(dtype)
    if min(shape, default=0) < 0:
        raise ValueError(f"shape is {shape}, but no length may be negative")
    if dtype.hasobject:
        raise TypeError(f"the dtype {dtype} holds Python objects, which processes cannot share")
    label = label_of("shared_array", dtype, shape, "", 0)
    array, problem = membership.as_one_call(label.text, lambda: _share(membership, label, dtype, shape))
    if array is None:
        raise MemoryError(f"{label.text} failed: {problem}")
    return array


def _share(membership: Membership, label: Label, dtype: Dtype, shape: Shape) -> tuple[Array | None, str]:
    """The array, or else why some host has none. All ranks learn that, so the group stays usable."""

    def tell_all(news: Any) -> Any:
        return membership.context.blocks("shared_array", "all_gather", Content.OBJECTS, news, 0, None, False, label)

    nbytes, (first, *others) = max(math.prod(shape) * dtype.itemsize, 1), membership.ranks_on_this_host()
    with ExitStack() as stack:
        mailbox, token = stack.enter_context(shared_memory.open_mailbox()), os.urandom(16)
        addresses = tell_all((mailbox.getsockname(), token))
        memory, problem = None, ""
        if membership.rank == first:
            try:
                memory = shared_memory.create(nbytes)
                stack.callback(os.close, memory)
            except MemoryError as error:
                problem = str(error)
        for start in range(0, len(addresses), _AT_ONCE):
            for rank in others if membership.rank == first else ():
                if memory is not None and start <= rank < start + _AT_ONCE:
                    shared_memory.hand_over(memory, *addresses[rank])
            if problems := [each for each in tell_all(problem) if each]:
                return None, problems[0]
            if memory is None and (memory := shared_memory.take_over(mailbox, token)) is not None:
                stack.callback(os.close, memory)
        if memory is None:
            raise OSError(f"{label.text} got no memory from rank {first}; raise `ulimit -n`")
        return np.ndarray(shape, dtype, mmap.mmap(memory, nbytes)), ""
