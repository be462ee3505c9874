"""Runs a function on every rank of a new job, and brings back the results, or the exception that ended it."""
