"""Requests, the ways to wait for them, and `MPI.Status`."""
