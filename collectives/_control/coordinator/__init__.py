"""The coordinator. `server` does all its I/O, `state_machine` decides, and `reports` writes all its text."""
