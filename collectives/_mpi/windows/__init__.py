"""`MPI.Win`: memory of one rank that the others read and write."""
