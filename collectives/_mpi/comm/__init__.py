"""Communicators, and the calls on them."""
