"""mpi4py's interface, built on the calls for bytes of a group's context. `collectives.MPI` has the public names.

Each folder imports only those after it: `files` and `windows`, `comm`, `requests`, `data`, `handles`.
"""
