"""These tests run on every rank of a job of 3 under `--as mpi4py`."""

import pytest
from mpi4py import MPI


@pytest.fixture
def comm():
    duplicate = MPI.COMM_WORLD.Dup()
    yield duplicate
    duplicate.Free()


@pytest.fixture
def ring(comm):
    """The ranks before and after this one."""
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


@pytest.fixture(params=["array", "typed", "counted", "displaced"])
def spec(request):
    """Ways to pass an array. The last takes the general path, and only on rank 1, so that the paths must agree."""

    def displaced(x, blocks=1):
        return [x, (x.size // blocks, 0), x.dtype.char] if MPI.COMM_WORLD.rank == 1 else x

    return {
        "array": lambda x, blocks=1: x,
        "typed": lambda x, blocks=1: [x, MPI.Datatype.fromcode(x.dtype.char)],
        "counted": lambda x, blocks=1: [x.view("B"), x.size // blocks, MPI.Datatype.fromcode(x.dtype.char)],
        "displaced": displaced,
    }[request.param]


@pytest.fixture
def error_class():
    def of(call, *args):
        with pytest.raises(MPI.Exception) as caught:
            call(*args)
        return caught.value.Get_error_class()

    return of
