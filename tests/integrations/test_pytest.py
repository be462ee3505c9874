import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.jobs import COMMAND, environment

# Other plugins only make each rank slower to start.
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "collectives.integrations.pytest"}

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--word")

@pytest.fixture
def word(request, tmp_path):
    with open(request.config.rootpath / "setups", "a") as setups:
        print(request.node.name, file=setups)
    yield request.config.getoption("--word")
"""

SUITE = """
import logging, os, signal
import pytest

@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("x", [5, 6])
def test_sizes(world, x, word, tmp_path, monkeypatch, capsys):
    assert world.all_reduce(x) == x * world.size and word == "hello"
    assert len(set(world.all_gather_object(tmp_path))) == world.size
    print("mine")
    assert capsys.readouterr().out == "mine\\n"

@pytest.mark.ranks(2)
class TestPairs:
    def test_assertion(self, world):
        print("I am", world.rank)
        logging.warning("rank %d logs", world.rank)
        assert [world.rank] == [0]
        world.barrier()

    def test_deadlock(self, world):
        world.recv(1 - world.rank)

    def test_crash(self, world):
        if world.rank:
            print("last words")
            os.kill(os.getpid(), signal.SIGKILL)

    def test_one_rank_skips(self, world):
        if world.rank:
            pytest.skip("not today")
        world.barrier()

    @pytest.mark.skip(reason="never")
    def test_skip_mark(self, world):
        assert False

    @pytest.mark.xfail(raises=KeyError, strict=True)
    def test_expected_failure(self, world):
        {0: 0}[world.rank]
        world.barrier()

@pytest.mark.ranks(0)
def test_bad_mark(world):
    assert world.size == 0

def test_unmarked(world):
    assert world.size == 1
"""


def run_pytest(folder, *arguments, through=(sys.executable,), env=QUICK):
    command = [*through, "-m", "pytest", "-q", "--strict-markers", *arguments]
    return subprocess.run(command, cwd=folder, env=environment(**env), capture_output=True, text=True, timeout=100)


@pytest.mark.cluster
def test_each_outcome_is_that_of_one_ordinary_test(program, tmp_path):
    program(CONFTEST, "conftest.py")
    program(SUITE, "test_suite.py")
    done = run_pytest(tmp_path, "--word=hello", "-k", "not 6", "--junitxml=report.xml", "-o", "junit_logging=all")
    assert "3 failed, 3 passed, 2 skipped, 2 deselected, 1 xfailed, 1 error" in done.stdout, done.stdout
    assert sorted((tmp_path / "setups").read_text().split()) == ["test_sizes[1ranks-5]"] + ["test_sizes[3ranks-5]"] * 3

    cases = {case.get("name"): "".join(case.itertext()) for case in ElementTree.parse(tmp_path / "report.xml").iter()}
    for name, phrases in {
        "test_assertion": [
            "assert [1] == [0]",
            "At index 0 diff",
            "failed on rank 1 of 2",
            "[1] I am 1",
            "rank 1 logs",
        ],
        "test_deadlock": ["DeadlockError", "test_suite.py:22"],
        "test_crash": ["rank 1 was killed by SIGKILL", "[1] last words"],
        "test_one_rank_skips": ["not today"],
        "test_bad_mark": ["ranks(3) or ranks(2, 4)"],
    }.items():
        assert all(phrase in cases[name] for phrase in phrases), cases[name]
    assert "PeerLostError" not in cases["test_assertion"]


@pytest.mark.cluster
def test_it_is_active_on_install_and_stops_at_the_first_failure(program, tmp_path):
    program(
        """
        import collectives, logging, sys, unittest, pytest

        def test_costs_nothing():
            logging.warning("before any rank")
            loaded = {name for name in sys.modules if name.startswith(("collectives.", "zmq", "cloudpickle"))}
            assert loaded == {"collectives.integrations", "collectives.integrations.pytest"}

        @pytest.mark.ranks(1, 2)
        class TestInOldStyle(unittest.TestCase):
            def test_is_a_rank(self):
                self.assertIn("collectives._functions.outcomes", sys.modules)
                print(collectives.init().size, file=open("sizes", "a"), flush=True)

        @pytest.mark.ranks(1, 2)
        def test_fails(world):
            assert world.size > 1
        """,
        "test_suite.py",
    )
    assert "1 failed, 2 passed in" in run_pytest(tmp_path, "-x", "--log-file=log", env={}).stdout
    assert "before any rank" in (tmp_path / "log").read_text()
    assert (tmp_path / "sizes").read_text().split() == ["1", "2", "2"]


@pytest.mark.cluster
@pytest.mark.parametrize("way", ["plain", "xdist", "job"])
def test_coverage_counts_the_lines_of_every_rank(program, tmp_path, way):
    program("def name(rank):\n    if rank:\n        return 'other'\n    return 'first'\n", "names.py")
    program("def twice(x):\n    return 2 * x\n", "plain.py")
    source = """
        import pytest, names, plain

        def test_before():
            assert plain.twice(2) == 4

        @pytest.mark.ranks(2)
        def test_name(world):
            assert names.name(world.rank) == ["first", "other"][world.rank]
    """
    program(source, "test_suite.py")
    flags = ["--cov=names", "--cov=plain", "--cov-branch", "--cov-fail-under=100", *["-n2"] * (way == "xdist")]
    through = [*COMMAND, "run", "-n", "2"] if way == "job" else [sys.executable]
    done = run_pytest(tmp_path, *flags, through=through, env={})
    assert (done.returncode, done.stdout.count("Total coverage: 100.00%")) == (0, 1), done.stdout + done.stderr
    assert [path.name for path in tmp_path.glob(".coverage*")] == [".coverage"]


@pytest.mark.cluster
@pytest.mark.parametrize("version", ["6.2.5", "7.4.4"])
def test_an_old_pytest_with_pluggy_1_0_is_not_harmed(program, tmp_path, version):
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "old"]
    subprocess.run([*install, f"pytest=={version}", "pluggy==1.0.0"], check=True, capture_output=True, timeout=100)
    marked = "@pytest.mark.ranks(2)\ndef test_two(world): assert world.size == 2\n" * (version > "7")
    program(f"import pluggy, pytest\ndef test_old(): assert pluggy.__version__ == '1.0.0'\n{marked}", "test_suite.py")
    done = run_pytest(tmp_path, "test_suite.py", env=QUICK | {"PYTHONPATH": tmp_path / "old"})
    assert f"{1 + bool(marked)} passed" in done.stdout and done.returncode == 0, done.stdout + done.stderr


@pytest.mark.cluster
def test_workers_of_xdist_start_ranks_and_report_their_failures(program, tmp_path):
    program(
        """
        import pytest

        @pytest.mark.ranks(1, 2)
        def test_first(world):
            assert [world.rank] == [0]
        """,
        "test_suite.py",
    )
    report = run_pytest(tmp_path, "-p", "xdist.plugin", "-n", "2").stdout
    assert all(phrase in report for phrase in ("[gw", "assert [1] == [0]", "rank 1 of 2", "1 failed, 1 passed")), report


@pytest.mark.cluster
def test_within_a_job_its_own_size_runs_in_place_and_others_apart(program, tmp_path):
    program(
        """
        import os, pytest

        PROCESS = int(os.environ.setdefault("FIRST_PROCESS", str(os.getpid())))

        @pytest.mark.ranks(2, 1)
        def test_place(world):
            assert (os.getpid() == PROCESS) == (world.size == 2)
        """,
        "test_suite.py",
    )
    done = run_pytest(tmp_path, through=[*COMMAND, "run", "-n", "2"])
    assert done.returncode == 0 and "2 passed" in done.stdout and "1 passed, 1 skipped" in done.stdout, done.stdout


@pytest.mark.ranks(2)
def test_it_works_in_this_suite(world):
    assert world.all_gather(world.rank).tolist() == [0, 1]
