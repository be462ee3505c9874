"""Engines run plans and match messages. `interface` says how; there is one in C and one on ZeroMQ."""
