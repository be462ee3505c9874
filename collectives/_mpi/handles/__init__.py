"""What all of MPI's handles have in common, and the small ones: groups, `Info` and error handlers."""
