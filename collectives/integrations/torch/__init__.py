"""A torch.distributed backend for CPU tensors. After this import, call `init_process_group("collectives")`."""

from typing import Any

import torch.distributed

__all__ = ["register", "shrink"]


def register() -> None:
    """Make the backend known to torch. Importing this module does it, and so does torch's entry point from 2.14.

    It takes no arguments, and returns None.

    For example:
        collectives.integrations.torch.register()
        torch.distributed.init_process_group("collectives")
    """
    torch.distributed.Backend.register_backend("collectives", _create, extended_api=True, devices=["cpu"])


def shrink() -> Any:
    """After a `PeerLostError`: replace the default process group with one of the survivors, and return it.

    Every survivor must call it, without arguments. They keep their order, and are numbered from 0 again. All other
    process groups are destroyed, and `DistributedDataParallel` wrappers let go of their modules, which can then be
    wrapped again.

    For example:
        try:
            train(DistributedDataParallel(module))
        except collectives.PeerLostError:
            collectives.integrations.torch.shrink()
            train(DistributedDataParallel(module))
    """
    from ._recovery import shrink_default_group

    return shrink_default_group()


def _create(place: Any, pg_options: Any) -> Any:
    from ._meeting import create_process_group

    return create_process_group("collectives", place, pg_options)


register()
