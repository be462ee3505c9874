"""Jobs whose launcher has a terminal, and `breakpoint()`."""

import os
import re
import signal

import pexpect
import psutil
import pytest

from launcher._output.terminal import Plain, Screen
from tests.jobs import COMMAND, NO_NAME_SERVER, environment, succeed
from tests.launcher.support import family, living, python, shell, wait_until


@pytest.fixture
def terminal():
    """Starts a job on a terminal of its own."""
    sessions = []

    def start(*arguments):
        command = [*COMMAND[1:], "run", *map(str, arguments)]
        variables = environment(TERM="xterm-256color", NO_COLOR=None, **NO_NAME_SERVER)
        sessions.append(pexpect.spawn(COMMAND[0], command, env=variables, encoding="utf-8", timeout=30))
        return sessions[-1]

    yield start
    for session in sessions:
        session.close(force=True)


@pytest.mark.parametrize(("command", "status"), [("continue", 0), ("quit", 1)])
def test_breakpoint_works_on_a_terminal(terminal, program, command, status):
    path = program("""
        import collectives
        world, answer = collectives.init(), 41
        if world.rank == 0:
            breakpoint()
        print("sum", world.all_reduce(1))
    """)
    session = terminal("-n", 2, path)
    session.expect_exact("(Pdb) ")
    session.sendline("p answer + 1")
    session.expect(r"42\s+\(Pdb\) ")
    session.sendline(command)
    session.expect(pexpect.EOF)
    assert session.wait() == status
    assert session.before.count("sum 2") == (2 if status == 0 else 0)


def test_the_keys_of_a_terminal_reach_the_job(terminal):
    session = terminal("-n", 2, *shell("echo up; exec sleep 100"))
    session.expect(r"up\s+up")
    ranks = wait_until(
        lambda: len(found := [each for each in family(session) if each.name() == "sleep"]) == 2 and found
    )

    def all_are(status):
        return lambda: all(each.status() == status for each in [psutil.Process(session.pid), *ranks])

    session.sendcontrol("z")
    wait_until(all_are(psutil.STATUS_STOPPED))
    os.kill(session.pid, signal.SIGCONT)
    wait_until(all_are(psutil.STATUS_SLEEPING))
    session.sendintr()
    session.expect(pexpect.EOF)
    assert (session.wait(), living(ranks)) == (130, [])


def test_a_killed_rank_leaves_the_terminal_as_it_was(terminal):
    session = terminal("-n", 1, *shell("stty -echo; kill -9 $$"))
    session.expect(pexpect.EOF)
    assert session.getecho()


def test_every_host_has_the_terminal_with_its_size_and_the_logs_stay_plain(terminal, fake_ssh, tmp_path):
    source = r"""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print("\x1b[31m", os.environ["TERM"], sys.stderr.isatty(), *os.get_terminal_size(), "\x1b[0m", sep=",")
        signal.sigwait([signal.SIGWINCH])
        print("now", *os.get_terminal_size())
    """
    session = terminal("--hosts", f"{os.uname().nodename},a", "--ssh", fake_ssh, "--log-dir", tmp_path, *python(source))
    for _ in range(2):
        session.expect_exact("\x1b[31m,xterm-256color,True,80,24,\x1b[0m\r\n")
    session.setwinsize(30, 100)
    session.expect(pexpect.EOF)
    for rank in range(2):
        assert (tmp_path / f"rank-{rank}.log").read_bytes() == b",xterm-256color,True,80,24,\nnow 100 30\n"


def test_a_pipe_stays_a_pipe():
    assert succeed("-n", 1, *shell("[ -t 1 ] || [ -t 2 ] || echo plain")).stdout == "plain\n"


def test_a_progress_bar_of_rich_moves_and_a_kill_leaves_the_cursor_visible(terminal):
    source = """
        from rich.progress import Progress
        with Progress(auto_refresh=False) as progress:
            progress.add_task("first")
            second = progress.add_task("second", total=4)
            for _ in range(2):
                progress.update(second, advance=1, refresh=True)
                sys.stdin.readline()
            os.kill(os.getpid(), signal.SIGKILL)
    """
    session = terminal("-n", 1, *python(source))
    for share in "25%", "50%":
        session.expect_exact(share)
        session.sendline()
    session.expect(pexpect.EOF)
    assert session.before.endswith("\x1b[?25h")


def test_long_lines_of_ranks_do_not_mix_on_a_terminal(terminal):
    session = terminal("-n", 3, *python("for _ in range(50): print(str(rank) * 6000)"))
    session.expect(pexpect.EOF)
    assert sorted(session.before.splitlines()) == [digit * 6000 for digit in "012" for _ in range(50)]


def test_a_display_moves_up_only_through_its_own_lines():
    screen = Screen()
    assert screen.confine(b"a\nb\nc\x1b[2A", 0) == (b"", b"a\nb\nc\x1b[2A")
    assert screen.confine(b"other\n", 1) == (b"\x1b[0m", b"other\n")
    assert screen.confine(b"\x1b[1Aa\nb\x1b[5A", 0) == (b"", b"a\nb\x1b[1A")


def test_sequences_leave_a_log_wherever_they_are_cut():
    text = b"a\x1b[1;31mb\x1b[0m\n"
    for cut in range(len(text)):
        plain = Plain()
        assert plain(text[:cut]) + plain(text[cut:]) == b"ab\n"


STOPS_EVERYWHERE = """
    import collectives
    world = collectives.init()
    breakpoint()
    total = world.all_reduce(1)
    print("sum", total)
"""


@pytest.mark.cluster
def test_ranks_on_all_hosts_take_turns_at_the_prompt_and_step_over_a_collective(terminal, program, fake_ssh):
    session = terminal("--hosts", f"a:2,{os.uname().nodename}", "--ssh", fake_ssh, program(STOPS_EVERYWHERE))
    seen = []
    for question, command in [("world.rank * 11", "until 6")] * 3 + [("int(total) * 11", "continue")] * 3:
        session.expect(r"\(Pdb\) ")
        holder = re.findall(r"rank (\d) has the prompt", session.before) or [seen[-1][0]]
        session.sendline(f"p {question}")
        session.expect(r"(\d+)\s+\(Pdb\) ")
        seen.append((holder[0], session.match[1]))
        session.sendline(command)
    assert sorted(seen[:3]) == [("0", "0"), ("1", "11"), ("2", "22")]
    assert sorted(seen[3:]) == [("0", "33"), ("1", "33"), ("2", "33")]
    session.expect(pexpect.EOF)
    assert session.wait() == 0


@pytest.mark.cluster
def test_commands_from_a_pipe_reach_one_rank_after_the_other(program):
    job = succeed("-n", 2, program(STOPS_EVERYWHERE), input="p world.rank + 40\ncontinue\n" * 2)
    assert sorted(re.findall(r"rank (\d) has the prompt.*?\(Pdb\) (\d+)", job.stdout, re.S)) == [
        ("0", "40"),
        ("1", "41"),
    ]
