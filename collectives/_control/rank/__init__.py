"""A rank's side of the control plane: its client, and what that reports of the program's threads."""
