"""The only place that pickles and unpickles. The *_object calls alone come here."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from .._engine.interface import Array

on_pickle: Callable[[int], None] | None = None  # a trace hears the size of each pickle here


def to_bytes(value: Any) -> Array:
    try:
        data = np.frombuffer(pickle.dumps(value, protocol=5), np.uint8)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"x cannot be pickled: {error}") from error
    if on_pickle:
        on_pickle(data.nbytes)
    return data


def from_bytes(data: Any) -> Any:
    if on_pickle:
        on_pickle(data.nbytes)
    return pickle.loads(data)
