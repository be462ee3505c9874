"""The entry, through which every call on a group reaches an engine.

Python decides, and the decisions do not depend on a size: a `Route` says what a kind of call does on this rank, and an
`Element` what a dtype is. The native entry (_engine/native/python) remembers both, and comes back to the `hooks` only
for unusual inputs and for errors. `plain` is its twin in Python, on the zmq engine.
"""
