"""Memory as MPI describes it: buffers, datatypes, and the specifications that join the two."""
