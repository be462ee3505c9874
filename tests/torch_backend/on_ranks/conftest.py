"""These tests run on every rank of a job, which ../test_jobs.py starts inside a test host."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def process_group():
    import torch.distributed as dist

    import collectives.integrations.torch  # noqa: F401

    dist.init_process_group("collectives")
    yield
    dist.destroy_process_group()
