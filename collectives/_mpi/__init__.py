"""mpi4py's interface, on the byte entry of our groups. `collectives.MPI` gathers the public names."""
