"""A few seeds of the soak. A seed's remainder by 3 is its transport."""

import pytest

from tests.soak import jobs


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_valid_programs_agree_with_the_model(seed):
    _, calls = jobs.run("valid", seed, scale=0.07)
    assert calls > 300


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_planted_faults_raise_the_right_errors(seed):
    plan, _ = jobs.run("caught", seed, scale=0.4)
    assert len(plan.faults) > 8


def test_a_fault_that_nobody_catches_ends_the_job():
    plan, _ = jobs.run("fatal", 34)
    assert plan.faults == ["kill later"]


def test_a_failure_tells_how_to_replay_it(monkeypatch):
    monkeypatch.setitem(jobs.ERRORS, "dtype", "AnotherError")
    with pytest.raises(AssertionError, match="--replay fatal --seed 0"):
        jobs.run("fatal", 0)
