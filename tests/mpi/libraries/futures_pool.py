import numpy as np
from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor


def square(x):
    return x * x, MPI.COMM_WORLD.rank


if __name__ == "__main__":
    for use_pkl5 in False, True:
        with MPIPoolExecutor(use_pkl5=use_pkl5) as pool:
            squares, ranks = zip(*pool.map(square, range(100)), strict=True)
            assert list(squares) == [x * x for x in range(100)] and set(ranks) == {1, 2}
            assert pool.submit(np.sum, np.ones(100_000)).result() == 100_000
            assert isinstance(pool.submit(divmod, 1, 0).exception(), ZeroDivisionError)
    print("result", sum(squares))
