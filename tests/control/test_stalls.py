"""The state machine alone: what proves a deadlock, what does not, and what is said of a stall."""

import pytest

from collectives._control.protocol import messages as m
from tests.control.simulation import Simulation

FEEDER = m.Thread(2, "feeder", False, "loader.py:3", '  File "loader.py", line 3, in feed\n')


def test_a_cycle_is_proved_while_another_rank_computes():
    job = Simulation(4)
    for rank in range(3):
        job.block(rank, on=[(rank + 1) % 3])
    job.wait(1)
    assert (job.error(0).kind, job.error(0).ranks) == ("DeadlockError", (0, 1, 2))
    assert "rank 2  train.py:7  recv() waits for rank 0" in job.error(1).text
    assert job.error(3) is None and job.coordinator.deadline() is None


@pytest.mark.parametrize(
    ("from_any", "leaving", "kind"),
    [(True, [1, 2], "PeerLostError"), (True, [2], "DeadlockError"), (False, [1, 2], "DeadlockError")],
    ids=["no sender is left", "a sender is left, but waits", "it waits for a message from itself"],
)
def test_which_error_a_receive_gets_after_others_have_left(from_any, leaving, kind):
    job = Simulation(3)
    staying = [rank for rank in job.everyone if rank not in leaving]
    for rank in leaving:
        job.leave(rank)
    for rank in staying:
        job.block(rank, on=staying, from_any=from_any)
    job.wait(1)
    assert job.error(0).kind == kind


def test_a_long_cycle_gets_a_short_report():
    job = Simulation(100)
    for rank in job.everyone:
        job.block(rank, on=[(rank + 1) % 100])
    job.wait(1)
    assert job.error(99).text.startswith("ranks 0-99 wait") and len(job.error(99).text.splitlines()) < 40


@pytest.mark.parametrize(
    "way_out",
    [{"on": [0, 2]}, {"bounded": True}, {"threads": [FEEDER]}, {"sent": {0: 1}}],
    ids=["a free rank could send", "the wait has a limit", "another thread lives", "a frame is in flight"],
)
def test_nothing_is_proved_while_there_is_a_way_out(way_out):
    job = Simulation(3)
    job.block(0, on=[1])
    job.block(1, **{"on": [0]} | way_out)
    job.wait(30)
    assert job.error(0) is None and job.error(1) is None


def test_a_frame_that_is_held_back_is_no_way_out():
    job = Simulation(2)
    job.block(0, on=[1], taken={1: -1})
    job.block(1, on=[0], sent={0: 9})
    job.wait(1)
    assert job.error(0).kind == "DeadlockError"


def test_nothing_is_proved_of_ranks_that_keep_moving():
    job = Simulation(2)
    job.block(0, on=[1])
    job.block(1, on=[0])
    for moves in range(100):
        job.states[1] = job.states[1]._replace(snapshot=job.states[1].snapshot._replace(moves=moves + 1))
        job.wait(0.04)
    assert job.error(0) is None


def test_nothing_is_proved_from_the_old_state_of_a_stopped_rank():
    job = Simulation(2)
    job.block(0, on=[1])
    job.block(1, on=[0])
    job.silent = {1}
    job.wait(1000)
    assert job.error(0) is None
    assert len(job.got(1, m.Query)) <= 2


def test_a_rank_in_shrink_can_be_part_of_a_deadlock_but_goes_on_waiting():
    job = Simulation(2)
    job.send(0, m.Shrink(1, 0, (0, 1)))
    job.block(0, on=[], text="shrink()", number=m.SHRINKING)
    job.block(1, on=[0], group=5)
    job.wait(1)
    assert "shrink() in the world waits for rank 1" in job.error(1).text
    assert job.error(0) is None


def test_a_stall_is_reported_once_and_names_the_thread_in_the_way_of_a_proof():
    job = Simulation(3)
    job.block(0, on=[1])
    job.block(1, on=[0], threads=[FEEDER])
    job.silent = {2}
    job.wait(7)
    assert job.said == []
    job.wait(1000)
    assert job.said == [
        "collectives: ranks 0, 1 have been waiting for up to 8 s. The job goes on.\n"
        "  rank 0  train.py:7   recv() waits for rank 1\n"
        "  rank 1  train.py:7   recv() waits for rank 0\n"
        "  rank 1  loader.py:3  thread feeder is outside the library\n"
        "  rank 2  does not answer: it holds the GIL, or is stopped\n"
        "This is a deadlock, unless thread feeder of rank 1 ends it."
    ]


def test_listeners_beside_busy_main_threads_get_only_the_usual_warning():
    job = Simulation(2)
    for rank in job.everyone:
        job.block(rank, on=[1 - rank])
        listener, main = job.states[rank].threads[0]._replace(main=False), FEEDER._replace(main=True)
        job.states[rank] = job.states[rank]._replace(threads=[listener, main])
        job.send(rank, job.states[rank])
    job.wait(59)
    assert job.said == []
    job.wait(2)
    assert len(job.said) == 1 and "deadlock" not in job.said[0]


def test_an_idle_thread_is_no_way_out():
    job = Simulation(2)
    job.block(0, on=[1])
    job.block(1, on=[0], threads=[FEEDER._replace(idle=True)])
    job.wait(1)
    assert job.error(0).kind == "DeadlockError"


def test_a_wait_that_has_ended_is_not_reported():
    job = Simulation(2)
    job.block(0, on=[1])
    job.states[0] = job.state()
    job.wait(1000)
    assert job.said == []


def test_stacks_come_from_those_who_answer_and_by_signal_from_the_rest():
    job = Simulation(3)
    job.states[0] = job.states[1] = job.state(threads=[FEEDER])
    job.silent = {2}
    job.coordinator.report_stacks(job.now)
    job.advance()
    job.wait(1)
    assert 'Stack of ranks 0, 1, thread feeder (most recent call last):\n  File "loader.py"' in job.said[0]
    assert job.dumped == [2]
