"""MPI's small objects, and what all its handles have in common."""
