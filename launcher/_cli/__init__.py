"""How the arguments of a command become a plan."""
