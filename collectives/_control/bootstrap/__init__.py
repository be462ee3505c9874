"""How a process finds its job, under our launcher or another."""
