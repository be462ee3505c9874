"""The launcher that the user started: it reaches the hosts, and decides what becomes of the job."""
