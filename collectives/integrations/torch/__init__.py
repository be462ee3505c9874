"""A torch.distributed backend for CPU tensors. After this import, call `init_process_group("collectives")`."""

from typing import Any

import torch.distributed

__all__ = ["register"]


def register() -> None:
    """Make the backend known to torch. Importing this module does it, and so does torch's entry point from 2.14."""
    torch.distributed.Backend.register_backend("collectives", _create, extended_api=True, devices=["cpu"])


def _create(place: Any, pg_options: Any) -> Any:
    from ._meeting import create_process_group

    if pg_options is not None:
        raise ValueError(f"the collectives backend takes no pg_options, but got a {type(pg_options).__name__}")
    return create_process_group(place)


register()
