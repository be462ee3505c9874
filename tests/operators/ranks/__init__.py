"""Tests that run on every rank of a job. `test_jobs.py` starts them."""
