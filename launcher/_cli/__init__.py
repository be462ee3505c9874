"""How the arguments of a command become the specification of a job."""
