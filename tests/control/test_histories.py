"""The state machine alone: mismatches, as the ranks' histories show them."""

import pytest

from collectives._control.protocol import messages as m
from collectives._control.protocol.records import Cause
from tests.control.simulation import Simulation, call, history


def test_the_report_sets_the_few_against_the_many():
    job = Simulation(4)
    for rank in job.everyone:
        last = call(shape="1000") if rank == 2 else call()
        job.states[rank] = job.state(histories=[history(job.everyone, call("barrier"), last, repeats=40)])
    job.fail(0, Cause.MISMATCH, peer=2, number=41, history=job.states[0].histories[0])
    assert job.error(0).text == (
        "rank 2 disagrees with ranks 0, 1, 3 on collective #41.\n"
        "  rank 2         train.py:88  all_reduce(float32[1000], sum)\n"
        "  ranks 0, 1, 3  train.py:88  all_reduce(float32[1024], sum)\n"
        "all_reduce needs the same shape on every rank.\n"
        "Pad the short array, or reduce it to a fixed shape first."
    )
    assert all(job.error(rank) == job.error(0) for rank in job.everyone)
    assert job.now == 0


def test_the_first_difference_is_reported_though_a_later_call_failed():
    job = Simulation(2)
    job.states[1] = job.state(histories=[history((0, 1), call(), call(op="max"), call("barrier"), repeats=5)])
    job.fail(0, Cause.MISMATCH, peer=1, number=8, history=history((0, 1), call(), call("scan"), repeats=7))
    assert "collective #6" in job.error(0).text


def test_a_rank_that_is_behind_finishes_its_earlier_calls_first():
    job = Simulation(3)
    job.states[2] = job.state(histories=[history(job.everyone, call())])
    job.block(0, on=[1], number=2, histories=[history(job.everyone, call(), call(root="1"))])
    job.block(1, on=[0], number=2, histories=[history(job.everyone, call(), call(root="0"))])
    job.wait(1)
    assert [job.error(rank).kind for rank in (0, 1)] == ["MismatchError"] * 2
    assert "rank 2  had not reached it" in job.error(0).text and job.error(2) is None
    job.block(2, on=[0], number=2, histories=[history(job.everyone, call(), call(root="0"))])
    assert job.error(2).text.startswith("rank 0 disagrees with ranks 1, 2")


PAIR = (0, 1)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([history(PAIR, call(root="0"))], [history(PAIR, call(root="1"))], "needs the same root"),
        ([history(PAIR, call(), repeats=3)], [history(PAIR, call(), repeats=2)], "rank 1 never made collective #3"),
        ([history(PAIR, call(), group=5)], [], "never made this group"),
        (
            [history(PAIR, call(root="0"), call(), remembered=1)],
            [history(PAIR, call(root="1"), call(), remembered=1)],
            "too long ago",
        ),
    ],
)
def test_what_no_rank_raised_fails_the_job_at_exit(first, second, expected):
    job = Simulation(2)
    job.leave(0, *first)
    job.leave(1, *second)
    assert expected in job.coordinator.unnoticed()


def test_a_group_that_was_never_used_need_not_be_made_by_all():
    job = Simulation(2)
    job.leave(0, history(PAIR, group=5))
    job.leave(1)
    assert job.coordinator.unnoticed() == ""


def test_a_mismatch_that_the_program_caught_does_not_fail_the_job():
    job = Simulation(2)
    job.block(0, on=[1], number=1, histories=[history(PAIR, call(root="1"))])
    job.leave(1, history(PAIR, call(root="0")))
    job.send(0, m.Raised(job.error(0).case))
    job.leave(0, history(PAIR, call(root="1"), failed=True))
    assert job.coordinator.unnoticed() == ""


def test_survivors_of_a_lost_rank_may_stop_at_different_calls():
    job = Simulation(3)
    job.exit(2, -9)
    job.leave(0, history(PAIR, call(), group=5, repeats=2))
    job.leave(1, history(PAIR, call(), group=5))
    assert job.coordinator.unnoticed() == ""


def test_nothing_is_kept_of_closed_groups():
    job = Simulation(2)
    for group in range(1, 10_001):
        for rank in PAIR:
            job.send(rank, m.Closed([history(PAIR, call(), group=group)]))
    assert not job.coordinator.inquiries.logs


def test_little_is_kept_of_unused_groups_that_a_member_never_makes():
    job = Simulation(2)
    for group in range(1, 10_001):
        job.send(0, m.Closed([history(PAIR, group=group)]))
    assert len(job.coordinator.inquiries.logs) <= 4096


def test_calls_on_different_lines_may_not_be_meant_to_meet():
    job, calls = Simulation(2), [call(shape="1", site="train.py:80"), call()]
    for rank in job.everyone:
        job.states[rank] = job.state(histories=[history(job.everyone, calls[rank])])
    job.fail(0, Cause.MISMATCH, peer=1, number=1, history=job.states[0].histories[0])
    assert job.error(0).text.endswith("look for one that only some ranks make.")
