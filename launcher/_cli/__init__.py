"""The commands, and how their arguments become a plan."""
