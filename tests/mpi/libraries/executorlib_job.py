"""executorlib starts `mpiexec` itself."""

from executorlib import SingleNodeExecutor


def ranks(x):
    from mpi4py import MPI

    return x, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allreduce(1), MPI.get_vendor()[0]


with SingleNodeExecutor(max_cores=2, hostname_localhost=True) as executor:
    answers = executor.submit(ranks, 5, resource_dict={"cores": 2}).result()
assert answers == [(5, 0, 2, "collectives"), (5, 1, 2, "collectives")], answers
print("result", answers)
