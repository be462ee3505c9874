"""A process's place in its job, and the variables through which our launcher hands it over."""

import json
from collections.abc import Mapping
from typing import NamedTuple

MAX_RANKS = 1024
TRANSPORTS = ("auto", "tcp", "zmq")
WORKER = "MS_WORKER"


class Job(NamedTuple):
    rank: int  # counted over every process, whatever its role
    size: int
    coordinator: str  # a ZeroMQ endpoint
    secret: str  # fresh for each attempt; all keys derive from it
    transport: str = "auto"
    roles: tuple[tuple[str, int], ...] = ()  # each role with its count, in order of rank; empty if all are workers
    address: str = "127.0.0.1"  # where this rank listens for its peers' data, and what it tells them
    ports: tuple[int, int] | None = None  # the first and last port that it may listen on
    rendezvous_timeout: float = 300.0
    host_timeout: float = 30.0  # the silence after which another host counts as lost

    def to_variables(self) -> dict[str, str]:
        return {"COLLECTIVES_JOB": json.dumps(self._asdict())}

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Job":
        fields = json.loads(variables["COLLECTIVES_JOB"])
        fields["roles"] = tuple(map(tuple, fields["roles"]))
        fields["ports"] = fields["ports"] and tuple(fields["ports"])
        return cls(**fields)
