"""A user's program, for type checkers only. An `ignore` marks a mistake that they must find."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import collectives
from collectives import MPI, Grid, Group, Request, Status

Array = NDArray[Any]
Floats = NDArray[np.float64]


class Tensor:
    def is_contiguous(self) -> bool:
        return True

    def data_ptr(self) -> int:
        return 0


def blocking(world: Group, x: Floats) -> None:
    assert_type(world.barrier(), None)
    assert_type(world.all_reduce(x), Array)
    assert_type(world.all_reduce(np.ones(3), "max"), Array)
    assert_type(world.all_reduce(1.5), Array)
    assert_type(world.all_reduce(x, out=x), Floats)
    assert_type(world.broadcast(None), Array)
    assert_type(world.scatter(x if world.rank == 0 else None, uneven=True), Array)
    assert_type(world.all_gather([1, 2], axis=0), Array)
    assert_type(world.reduce_scatter(x), Array)
    assert_type(world.all_to_all(x), Array)
    assert_type(world.scan(x), Array)
    assert_type(world.all_gather_v(x), list[Array])
    assert_type(world.all_to_all_v([x, x]), list[Array])
    assert_type(world.scatter_v([x, x]), Array)
    assert_type(world.all_gather_object(world.transport), list[str])
    assert_type(world.fsum(x), float)


def on_some_ranks(world: Group, x: Floats) -> None:
    assert_type(world.gather(x), Array | Any)
    assert_type(world.reduce(x), Array | Any)
    assert_type(world.scan(x, exclusive=True), Array | Any)
    assert_type(world.sendrecv(x, 0, None), Array | Any)
    print(world.gather(x)[0])


def in_the_background(world: Group, x: Floats, flag: bool) -> None:
    request = world.all_reduce(x, async_op=True)
    assert_type(request, Request[Array])
    assert_type(request.wait(), Array)
    assert_type(collectives.wait_all([request]), list[Array])
    assert_type(world.all_reduce(x, out=x, async_op=True), Request[Floats])
    assert_type(world.barrier(async_op=True), Request[None])
    assert_type(world.all_gather_v(x, async_op=True), Request[list[Array]])
    assert_type(world.all_reduce_many([x], async_op=True), Request[Any])
    assert_type(world.all_reduce(x, async_op=flag), Any)
    mixed: list[Request] = [world.isend(x, 0), world.irecv(0)]
    collectives.wait_all(mixed)
    collectives.wait_all([world.isend(x, 0), world.irecv(0)])


def messages(world: Group, x: Floats) -> None:
    assert_type(world.recv(), Array)
    assert_type(world.recv(0, out=x), Floats)
    assert_type(world.recv(collectives.ANY, status=True), tuple[Array, Status])
    assert_type(world.irecv(0).wait(), Array)
    assert_type(world.recv_object(status=True), tuple[Any, Status])


def tensors(world: Group, tensor: Tensor) -> None:
    assert_type(world.all_reduce(tensor), Tensor)
    assert_type(world.all_reduce(tensor, out=tensor, async_op=True), Request[Tensor])
    assert_type(world.broadcast(None, out=tensor), Tensor)
    assert_type(world.all_gather_v(tensor), list[Tensor])


def groups() -> None:
    world = collectives.init()
    assert_type(world.split(world.rank % 2), Group)
    assert_type(world.split(1 if world.rank else None), Group | None)
    assert_type(world.grid((2, 2)), Grid)
    assert_type(collectives.run(lambda world: str(world.rank), 2), list[str])


def the_names_of_mpi_are_public() -> None:
    print(MPI.COMM_WORLD, MPI.SUM, MPI.Request, MPI.Exception)


def mistakes(world: Group, x: Floats) -> None:
    collectives.innit()  # type: ignore[attr-defined]
    world.all_reduce(x, root=0)  # type: ignore[call-overload]
    world.all_reduce(x).wait()  # type: ignore[attr-defined]
    print(world.all_reduce(x, async_op=True).shape)  # type: ignore[attr-defined]
