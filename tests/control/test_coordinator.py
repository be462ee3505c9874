"""The state machine alone: meeting, ending, blame and shrinking."""

import signal

import pytest

from collectives._control.protocol import messages as m
from collectives._control.protocol.records import Cause
from tests.control.simulation import Simulation, call, history


def test_all_get_all_cards_in_rank_order_once_the_last_has_come():
    job = Simulation(3, meet=False)
    job.hello(2)
    job.hello(0)
    assert not job.got(0, m.Welcome)
    job.hello(1)
    for rank in range(3):
        assert job.got(rank, m.Welcome) == [m.Welcome([{"port": 5000}, {"port": 5001}, {"port": 5002}])]
    assert job.coordinator.deadline() is None


def test_the_rendezvous_limit_names_the_missing_and_also_fails_latecomers():
    job = Simulation(4, meet=False)
    job.wait(1000)
    job.hello(0, patience=100.0)
    job.hello(2)
    job.wait(99)
    assert job.error(0) is None
    assert job.said == ["collectives: for 60 s the other ranks have waited in init() for ranks 1, 3."]
    job.wait(2)
    job.hello(1)
    for rank in range(3):
        assert (job.error(rank).kind, job.error(rank).ranks) == ("JobTimeoutError", (1, 3))


def test_a_rank_that_ends_before_the_meeting_fails_it():
    job = Simulation(2, meet=False)
    job.exit(1, 0)
    job.hello(0)
    assert job.error(0).text.startswith("rank 1 exited with status 0 before all ranks had met")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": "0.0.1"}, "runs collectives 0.0.1"),
        ({"size": 3}, "the job has 2 ranks"),
        ({"rank": -1}, "the job has 2 ranks"),
        ({"rank": 0}, "already taken"),
        ({"card": {"address": "x" * 5000}}, "more than 4096 bytes"),
    ],
)
def test_a_refused_connection_has_no_say(changes, reason):
    job = Simulation(2, meet=False)
    job.hello(0)
    job.hello(**{"rank": 1, "peer": "outsider"} | changes)
    assert reason in job.got("outsider", m.Refused)[0].reason
    job.send("outsider", m.Goodbye(1, ""))
    job.coordinator.disconnected(b"outsider", job.now)
    job.wait(5)
    job.hello(1)
    assert job.got(0, m.Welcome) and not job.got(0, m.Lost)


def test_only_an_end_without_a_goodbye_or_a_kill_after_one_is_announced():
    job = Simulation(5)
    job.leave(1, status=3)
    job.exit(2, 0)
    job.leave(3, status=-signal.SIGKILL)
    job.coordinator.disconnected(b"4", job.now)
    job.wait(1)
    job.exit(4, 1)
    assert job.got(0, m.Lost) == [m.Lost(2), m.Lost(3), m.Lost(4)]


def test_a_notice_is_printed_once():
    job = Simulation(3)
    for rank in range(3):
        job.send(rank, m.Notice("using zmq"))
    assert job.said == ["collectives: using zmq"]


def test_a_loss_is_explained_when_the_fate_is_known_and_names_the_first_to_go():
    job = Simulation(3)
    job.fail(1, Cause.LOST, peer=2)
    job.fail(0, Cause.PEER_REVOKED, peer=1)
    assert job.error(1) is None
    job.exit(2, -signal.SIGSEGV)
    for rank in (0, 1):
        assert job.error(rank).text.startswith("rank 2 was killed by SIGSEGV")
        assert job.error(rank).ranks == (2,)


def test_after_a_goodbye_the_report_waits_for_the_exit_status():
    job = Simulation(2)
    job.leave(1, status=None)
    job.fail(0, Cause.LOST, peer=1)
    job.exit(1, 3)
    assert job.error(0).text.startswith("rank 1 exited with status 3")


def test_a_loss_that_breaks_several_groups_is_reported_once():
    job = Simulation(3)
    job.exit(2, -9)
    for rank in (0, 1):
        job.fail(rank, Cause.LOST, peer=2)
        job.send(rank, m.Dying(2, case=10 + rank, kind="PeerLostError", text="PeerLostError: ..."))
        job.leave(rank, status=1)
    assert [job.coordinator.blame(rank, job.now) for rank in (0, 1)] == [
        (2, "PeerLostError: ...", "PeerLostError"),
        (2, "", ""),
    ]


def test_a_lost_host_is_named():
    job = Simulation(4)
    job.coordinator.host_lost("h2", [2, 3], job.now)
    job.fail(0, Cause.LOST, peer=3)
    assert job.error(0).text.startswith("ranks 2, 3 became unreachable with host h2")
    assert job.got(1, m.Lost) == [m.Lost(2), m.Lost(3)]


def test_a_failure_is_explained_within_a_second_though_nobody_else_answers():
    job = Simulation(3)
    job.silent = {1, 2}
    job.fail(0, Cause.TIMEOUT, peer=1, number=1, detail="5")
    job.wait(1)
    assert (job.error(0).kind, job.error(0).ranks) == ("JobTimeoutError", (1, 2))
    assert "does not answer" in job.error(0).text


def die_of_losing(job, rank, peer):
    job.fail(rank, Cause.LOST, peer)
    job.wait(0.8)
    job.send(rank, m.Dying(2, job.error(rank).case, "PeerLostError", f"PeerLostError: {job.error(rank).text}"))
    job.leave(rank, status=1)


def test_blame_waits_for_the_rank_that_is_still_exiting():
    job = Simulation(2)
    job.leave(1, crash="ValueError: no", status=None)
    die_of_losing(job, 0, peer=1)
    assert job.coordinator.blame(0, job.now) is None
    job.exit(1, 1)
    assert job.coordinator.blame(0, job.now) == (1, "", "")


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_ranks_that_blame_each_other_the_earlier_error_is_printed(first):
    job = Simulation(2, min_ranks=2)
    job.send(1, m.Shrink(7, 0, job.everyone))
    job.fail(0, Cause.PEER_REVOKED, peer=1)
    job.wait(1)
    job.send(0, m.Dying(2, 0, job.error(0).kind, job.error(0).text))
    job.leave(0, status=None)
    job.wait(0.01)
    job.send(1, m.Dying(2, 0, job.error(1).kind, job.error(1).text))
    job.leave(1, status=1)
    job.exit(0, 1)
    blame = job.coordinator.blame(first, job.now)
    assert blame.rank == 0 and blame.report.startswith("rank 1 called shrink() on a group while others needed it")


def test_blame_does_not_wait_for_ever():
    job = Simulation(2)
    die_of_losing(job, 0, peer=1)
    assert job.coordinator.blame(0, job.now) is None
    job.wait(2)
    assert job.coordinator.blame(0, job.now).rank == 0


def test_a_rank_that_exits_with_0_is_named_in_a_report_that_is_given_once():
    job = Simulation(3)
    job.leave(2)
    die_of_losing(job, 0, peer=2)
    die_of_losing(job, 1, peer=2)
    first = job.coordinator.blame(0, job.now)
    assert first.rank == 0 and first.report.startswith("PeerLostError: rank 2 exited with status 0")
    assert job.coordinator.blame(1, job.now) == (1, "", "")
    job.wait(60)
    assert job.said == []


def test_the_error_of_a_rank_that_never_exits_is_printed_all_the_same():
    job = Simulation(2)
    job.send(0, m.Dying(1, 0, "MismatchError", "MismatchError: ..."))
    job.wait(10)
    assert job.said == ["MismatchError: ..."]


def test_shrink_waits_until_each_member_has_called_closed_or_gone():
    job = Simulation(5)
    job.exit(0, -9)
    for rank in (4, 1, 2):
        job.send(rank, m.Shrink(7, 0, job.everyone))
    job.exit(2, -9)
    assert not job.got(1, m.Shrunk)
    job.send(3, m.Closed([history(job.everyone, failed=True)]))
    (answer,) = job.got(1, m.Shrunk)
    assert answer.members == (1, 4) and answer.group != 0
    assert job.got(4, m.Shrunk) == [answer]


def test_a_rank_whose_shrink_timed_out_counts_only_when_it_calls_again():
    job = Simulation(2)
    job.send(0, m.Shrink(7, 0, job.everyone, patience=2))
    job.wait(3)
    assert (job.error(0).kind, job.error(0).ranks) == ("JobTimeoutError", (1,))
    job.send(1, m.Shrink(7, 0, job.everyone))
    assert not job.got(1, m.Shrunk)
    job.send(0, m.Shrink(8, 0, job.everyone))
    assert job.got(1, m.Shrunk)[0].members == (0, 1)


def test_a_rank_that_is_still_delivering_at_exit_is_not_taken_for_a_broken_network():
    job = Simulation(2)
    job.states[1] = job.state()._replace(exiting=True)
    job.fail(0, Cause.LOST, peer=1)
    job.wait(1)
    assert job.error(0).text.startswith("rank 1 has exited")


def test_shrink_fails_when_the_launcher_is_about_to_end_the_job():
    job = Simulation(2, min_ranks=2)
    job.exit(1, -9)
    job.send(0, m.Shrink(7, 0, job.everyone))
    assert "--min-ranks" in job.error(0).text and not job.got(0, m.Shrunk)


def test_without_a_launcher_the_last_goodbye_fails_a_job_with_a_mismatch():
    job = Simulation(2, supervised=False)
    job.leave(0, history((0, 1), call("broadcast", root="0")), status=None)
    assert not job.coordinator.finished()
    job.leave(1, history((0, 1), call("broadcast", root="1")), status=None)
    assert [job.got(rank, m.Noted)[0].must_fail for rank in (0, 1)] == [False, True]
    assert len(job.said) == 1 and job.coordinator.finished()


@pytest.mark.parametrize("raised", [False, True], ids=["no rank raised it", "another rank died of it"])
def test_an_error_that_ranks_left_unraised_is_printed_once(raised):
    job = Simulation(3, supervised=False)
    if raised:
        job.send(0, m.Dying(1, 0, "MismatchError", "MismatchError: ..."))
    job.leave(0, status=None)
    for rank in (1, 2):
        job.send(rank, m.Goodbye(9, "", m.Report("MismatchError", "...", (0, 1, 2), 0)))
    (said,) = job.said
    assert said.startswith("MismatchError: ...") and "more group" not in said
    assert job.got(2, m.Noted)[0].must_fail != raised


def test_without_a_launcher_rank_0_stays_for_the_ranks_on_other_hosts():
    job = Simulation(2, meet=False, supervised=False)
    job.hello(0)
    job.hello(1, host="other")
    job.leave(0, status=None)
    assert not job.got(0, m.Noted)
    job.leave(1, status=None)
    assert job.got(0, m.Noted)
