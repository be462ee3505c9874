"""`MPI.File`, on a file system that all ranks see. Each rank reads and writes for itself, with no cache."""
