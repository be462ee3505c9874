"""Communicators: their public classes, and the state behind those."""
