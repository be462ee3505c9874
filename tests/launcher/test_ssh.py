"""One command for all hosts, through a stand-in for ssh. tests/cluster has the real one."""

import json
import os
import signal
import socket

import psutil
import pytest

from tests.jobs import launch, started, succeed
from tests.launcher.support import WITH_OFFSPRING, family, last_line, living, python, read_lines, shell, wait_until

AWKWARD = """a b 'c' "d" $HOME; touch ran `touch ran` \\ \n é"""


@pytest.fixture
def hosts(fake_ssh):
    return "--hosts", "a:1,b:2", "--ssh", fake_ssh


def calls(fake_ssh):
    """The process id of the latest ssh to each host."""
    lines = fake_ssh.with_name("calls").read_text().splitlines()
    return {host: int(pid) for pid, host, *_ in map(str.split, lines)}


def test_ranks_meet_across_hosts(hosts):
    source = "import collectives; print(os.environ['HOST'], os.environ['LOCAL_RANK'], collectives.init().all_reduce(1))"
    job = succeed(*hosts, "--tag-output", *python(source))
    assert (sorted(job.stdout.splitlines()), job.stderr) == (["[0] a 0 3", "[1] b 0 3", "[2] b 1 3"], "")


def test_this_host_needs_no_ssh(fake_ssh):
    job = succeed("--hosts", f"{socket.gethostname()},b", "--ssh", fake_ssh, *shell("echo $RANK"))
    assert (sorted(job.stdout.split()), list(calls(fake_ssh))) == (["0", "1"], ["b"])
    job = succeed("--hosts", "localhost,127.0.0.1:2", *shell("echo $RANK/$LOCAL_WORLD_SIZE"))
    assert sorted(job.stdout.split()) == ["0/3", "1/3", "2/3"]


def test_a_login_that_sshd_drops_is_tried_again(fake_ssh, tmp_path):
    drop_once = f'mkdir dropped 2>&- || exec {fake_ssh} "$@"; echo kex_exchange_identification: closed >&2; exit 255'
    job = succeed("--hosts", "a", "--ssh", f"sh -c '{drop_once}' sh", "echo", "ran", cwd=tmp_path)
    assert (job.stdout, last_line(job.stderr)) == ("ran\n", "collectives: the login to a was dropped. Trying again.")


def test_awkward_text_arrives_unchanged_and_the_secret_is_on_no_command_line(fake_ssh, tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    (folder / f"{AWKWARD}.py").write_text(
        "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv, {**os.environ}]))"
    )
    flags = "--hosts", "a", "--ssh", f"env 'X=a b' {fake_ssh}", "--env", "NAMED", "--env", f"GIVEN={AWKWARD}"
    job = succeed(*flags, f"{AWKWARD}.py", AWKWARD, cwd=folder, env={"NAMED": AWKWARD, "UNNAMED": 1})
    directory, arguments, variables = json.loads(job.stdout)
    assert (directory, arguments) == (str(folder), [f"{AWKWARD}.py", AWKWARD])
    assert [variables.get(name) for name in ("NAMED", "GIVEN", "UNNAMED")] == [AWKWARD, AWKWARD, None]
    assert fake_ssh.with_name("calls").read_text().endswith(" -P -m launcher._agent\n")


def test_stdin_reaches_a_remote_rank_0(hosts):
    job = succeed(*hosts, *shell("echo $RANK $(wc -c)"), input="x" * 2**20)
    assert sorted(job.stdout.splitlines()) == [f"0 {2**20}", "1 0", "2 0"]


def test_a_remote_error_comes_last(hosts):
    job = launch(*hosts, *python("1 / (rank - 2); time.sleep(100)"))
    assert job.returncode == 1
    assert job.stderr.startswith("collectives: rank 2 exited with status 1 on host b.")
    assert last_line(job.stderr).startswith("ZeroDivisionError")


def test_a_host_that_ssh_cannot_reach_fails_the_job_with_its_words(fake_ssh):
    job = launch("--hosts", "a,unknown", "--ssh", fake_ssh, "echo", "ran", timeout=30)
    assert (job.returncode, job.stdout) == (1, "")
    assert job.stderr.startswith("ssh: Could not resolve hostname unknown\n")
    assert "cannot start ranks on host unknown" in last_line(job.stderr)


def test_an_ssh_that_hangs_meets_the_rendezvous_limit():
    job = launch("--hosts", "a:2", "--ssh", "sh -c 'exec sleep 100'", "--rendezvous-timeout", 0.5, "true", timeout=30)
    assert job.stderr == "JobTimeoutError: after 0.5 s, the job still waits for a (ranks 0, 1).\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_to_the_launchers_whole_group_ends_the_remote_ranks(hosts, number, status):
    with started(*hosts, *WITH_OFFSPRING, start_new_session=True) as job:
        read_lines(job.stdout, 3)
        processes = family(job)
        os.killpg(job.pid, number)
        assert job.wait(20) == status
        wait_until(lambda: not living(processes))


def test_when_ssh_dies_all_ranks_end(hosts, fake_ssh):
    with started(*hosts, *WITH_OFFSPRING) as job:
        read_lines(job.stdout, 3)
        processes = family(job)
        os.kill(calls(fake_ssh)["b"], signal.SIGKILL)
        assert job.wait(20) == 1
        assert last_line(job.stderr.read()).startswith("PeerLostError: host b, with ranks 1, 2, was lost")
        wait_until(lambda: not living(processes))


def test_remote_ranks_end_when_the_launcher_falls_silent(hosts):
    with started(*hosts, "--host-timeout", 1.5, *WITH_OFFSPRING) as job:
        read_lines(job.stdout, 3)
        processes = family(job)
        job.send_signal(signal.SIGSTOP)
        wait_until(lambda: not living(processes))


@pytest.mark.cluster
def test_ctrl_z_loses_no_host(hosts):
    with started(*hosts, "--host-timeout", 1.5, *shell("echo up; sleep 1")) as job:
        read_lines(job.stdout, 3)
        job.send_signal(signal.SIGTSTP)
        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(job.pid).wait(2.5)
        job.send_signal(signal.SIGCONT)
        assert job.wait(20) == 0


def test_a_restart_connects_to_a_lost_host_again(hosts, fake_ssh):
    program = shell("echo $COLLECTIVES_ATTEMPT; [ $COLLECTIVES_ATTEMPT = 1 ] || exec sleep 100")
    with started(*hosts, "--max-restarts", 1, *program) as job:
        read_lines(job.stdout, 3)
        os.kill(calls(fake_ssh)["b"], signal.SIGKILL)
        assert job.communicate(timeout=30)[0] == "1\n" * 3
        assert job.returncode == 0
