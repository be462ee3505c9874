"""One command for all hosts, through a real sshd."""

import json
import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.cluster.launchers import PROGRAMS
from tests.cluster.testbed import eventually
from tests.jobs import COMMAND

pytestmark = pytest.mark.cluster

AWKWARD = """a b 'c' "d" $HOME; `touch ran` $(touch ran) \\ * é"""


def command_lines(pids):
    lines = {}
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            lines[pid] = psutil.Process(pid).cmdline()
    return lines


def test_paths_arguments_and_values_arrive_unchanged(launchers, tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    script = folder / "it's $here; ok.py"
    script.write_text(
        "import json, os, sys\n"
        "print('saw', json.dumps([os.getcwd(), sys.argv[1:], *map(os.getenv, ['NAMED', 'GIVEN', 'UNNAMED'])]))"
    )
    variables = {"NAMED": f"{AWKWARD}\nmore", "UNNAMED": "stays here"}
    options = ["--env", "NAMED", "--env", f"GIVEN={AWKWARD}"]
    job = launchers.run("ssh", script, AWKWARD, "", counts=(0, 1), options=options, env=variables, cwd=folder)
    assert json.loads(*job.lines("saw")) == [str(folder), [AWKWARD, ""], variables["NAMED"], AWKWARD, None]
    assert list(folder.iterdir()) == [script]


def test_a_hostfile_from_a_host_that_runs_no_rank(launchers, ssh, program):
    hostfile = program("\N{BYTE ORDER MARK}# one host\r\nh[2-2] slots = 2\r\nh2\r\n", "hosts")
    command = [*COMMAND, "run", "--ssh", ssh, "--hostfile", hostfile, "--tag-output", PROGRAMS / "meet.py"]
    with launchers.start_commands([("h1", command)]) as job:
        lines = job.succeed().stdout.splitlines()
    assert len(set(lines)) == 3 and all(line.endswith("met 3") for line in lines)


def test_a_remote_rank_0_reads_stdin(launchers, program, tmp_path):
    script = program("import os, sys; print('read', os.environ['RANK'], len(sys.stdin.buffer.read()))")
    (tmp_path / "input").write_bytes(bytes(1 << 20))
    with open(tmp_path / "input") as stdin:
        assert launchers.run("ssh", script, counts=(0, 2), stdin=stdin).lines("read") == ["0 1048576", "1 0"]


@pytest.mark.parametrize("way", ["ssh", "srun"])
def test_the_secret_is_on_no_command_line(launchers, program, way):
    script = program("""
        import os, time
        from collectives._control.bootstrap.discovery import find_job
        os.write(1, f"secret {find_job().secret}\\n".encode())
        time.sleep(60)
    """)
    with launchers.start(way, script, counts=(1, 1)) as job:
        job.await_lines("secret", 2)
        lines = command_lines(job.processes())
    (secret,) = set(job.lines("secret"))
    assert len(secret) >= 32 and sum(sys.executable in line for line in lines.values()) >= 3
    assert secret not in str(lines)


@pytest.mark.parametrize("victim", ["launcher", "ssh"])
def test_remote_ranks_and_their_children_end_with(launchers, program, victim):
    script = program("import subprocess; print('ready'); subprocess.run(['sleep', '100'])")
    with launchers.start("ssh", script) as job:
        job.await_lines("ready", 4)
        clients = [pid for pid, line in command_lines(job.processes()).items() if line[:1] == ["ssh"]]
        os.kill(job.launchers[0].pid if victim == "launcher" else clients[0], signal.SIGKILL)
        assert job.wait(15) != [0]
        eventually(lambda: not job.processes())
    assert victim == "launcher" or "h2" in job.stderr


def test_ctrl_c_ends_every_host(launchers):
    with launchers.start("ssh", "endless.py", start_new_session=True) as job:
        job.await_lines("ready", 4)
        os.killpg(job.launchers[0].pid, signal.SIGINT)  # as a terminal does
        assert job.wait(10) == [130]
        eventually(lambda: not job.processes())


def test_sigterm_reaches_remote_ranks_which_can_still_reduce(launchers, program):
    script = program("""
        import signal, collectives
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        world = collectives.init()
        print("ready")
        signal.sigwait([signal.SIGTERM])
        print("saved", world.all_reduce(1))
    """)
    with launchers.start("ssh", script) as job:
        job.await_lines("ready", 4)
        job.launchers[0].terminate()
        job.wait(15)
    assert job.lines("saved") == ["4"] * 4


def test_a_host_that_ssh_cannot_reach_is_named(launchers, hosts):
    hosts.firewall("h2", "tcp dport 22 reject")
    with launchers.start("ssh", "meet.py") as job:
        assert job.wait(15) != [0]
        eventually(lambda: not job.processes())
    assert "h2" in job.stderr and "Connection refused" in job.stderr and "Traceback" not in job.stderr


def test_this_host_counts_once_and_needs_no_ssh_under_any_name(hosts):
    hosts.set_names("h1", {"h1 h1.lab fast-h1": "10.77.0.1", "debian": "127.0.1.1"})
    names = "h1.lab,fast-h1,10.77.0.1,debian,localhost,root@h1"
    job = hosts.succeed("h1", *COMMAND, "run", "--hosts", names, "sh", "-c", "echo $LOCAL_WORLD_SIZE")
    assert job.stdout == "6\n" * 6  # no sshd runs


def test_24_hosts_behind_a_bastion_with_an_ssh_config_for_people(hosts, ssh, program):
    """h1 is the bastion, and h2 stands for all the others, on a port that only the hostfile gives."""
    folder = hosts.folder
    options = [f"-oAuthorizedKeysFile={folder}/user_key.pub", "-oStrictModes=no", "-oPidFile=none", "-oMaxStartups=99"]
    hosts.succeed("h2", "/usr/sbin/sshd", "-f", "/dev/null", "-h", folder / "host_key", "-p", 2201, *options)
    hosts.firewall("h2", "tcp dport 22 reject")
    config = f"""
        Host w*
            HostName h2
            ProxyJump h1
            RequestTTY force
            RemoteCommand tmux attach
        Host *
            IdentityFile {folder}/user_key
            UserKnownHostsFile {folder}/known_hosts
            BatchMode yes
            KexAlgorithms curve25519-sha256
    """
    flags = "--ssh", f"ssh -F {program(config, 'config')}", "--hostfile", program("w[1-24] port=2201", "hosts")
    job = hosts.succeed("h1", *COMMAND, "run", *flags, "sh", "-c", "echo $RANK $(hostname)")
    assert (sorted(job.stdout.splitlines()), job.stderr) == (sorted(f"{rank} h2" for rank in range(24)), "")


def test_python_on_another_host_is_the_one_of_our_path(hosts, ssh, program, tmp_path):
    program("import sys; print(sys.prefix)", "mine.py")
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "PYTHONPATH": tmp_path}
    job = hosts.succeed("h1", *COMMAND, "run", "--ssh", ssh, "-H", "h1,h2", "python", "-m", "mine", env=variables)
    assert job.stdout.split() == [sys.prefix] * 2
