"""The only place that pickles and unpickles. The *_object calls alone come here."""

import pickle
from typing import Any

import numpy as np

from .._engine.interface import Array


def to_bytes(value: Any) -> Array:
    try:
        return np.frombuffer(pickle.dumps(value, protocol=5), np.uint8)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"x cannot be pickled: {error}") from error


def from_bytes(data: Any) -> Any:
    return pickle.loads(data)
