"""These tests run on every rank of a job, which ../test_jobs.py starts inside a test host."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def process_group():
    import torch.distributed as dist

    backend = os.environ.get("BACKEND", "collectives")
    if backend == "collectives":
        import collectives.integrations.torch  # noqa: F401

    dist.init_process_group(backend)
    yield
    dist.destroy_process_group()
