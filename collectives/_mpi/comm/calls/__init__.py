"""The calls that communicate, as base classes of `MPI.Comm`."""
