"""A hash that ranks can compare."""

from hashlib import blake2b


def hash64(*parts: object) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest())
