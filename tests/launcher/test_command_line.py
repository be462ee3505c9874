import json
import subprocess
import sys

import pytest

import collectives
from launcher.__main__ import main
from launcher._cli.options import FLAGS
from tests.jobs import COMMAND, ROOT, succeed

SHOW_ARGUMENTS = "import json, sys; print(json.dumps([sys.executable, *sys.argv[1:]]))"
ALL_FLAGS = [flag for section in FLAGS.values() for flag in section]


def test_version_and_help(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"collectives {collectives.__version__}\n"
    assert main(["--help"]) == 0
    assert "run " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main(["run", "--help"])
    assert "--nproc-per-node" in capsys.readouterr().out


def test_the_manual_has_every_flag_and_variable():
    manual = (ROOT / "docs/launcher.md").read_text()
    names = [name for flag in ALL_FLAGS for name in (flag.name, flag.variable) if name]
    assert [name for name in names if f"`{name}" not in manual] == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "a command is needed"),
        ("walk", "no command 'walk'"),
        ("run x.py -n 2", "-n N, before the program's name"),
        ("run -n 2", "what to run"),
        ("run -n 2 -m", "what to run"),
        ("run -n", "expected one argument"),
        ("run -n 0 x.py", "-n: '0' is not a whole number from 1 to 1024"),
        ("run -n 1025 x.py", "1024"),
        ("run -n two x.py", "'two'"),
        ("run -n 2 --tag x.py", "unrecognized arguments: --tag"),
        ("run -n 2 --transport pigeon x.py", "auto, tcp, zmq"),
        ("run -n 2 --grace nan x.py", "--grace"),
        ("run -n 2 --rendezvous-timeout 0 x.py", "above 0"),
        ("run -n 2 --min-ranks 3 x.py", "only 2"),
        ("run -n 2 --max-restarts -1 x.py", "--max-restarts"),
        ("run -n 2 --port-range 9-1 x.py", "--port-range"),
        ("run -n 2 --env NOT_SET_ANYWHERE x.py", "NOT_SET_ANYWHERE"),
        ("run -n 2 --env COLLECTIVES_TRANSPORT=pigeon x.py", "COLLECTIVES_TRANSPORT: 'pigeon'"),
        ("run -n 2 --trace x.py data.csv", "would overwrite x.py"),
        ("run -n 2 --as nccl echo", "mindspore, mpi4py, gloo"),
        ("run -n 2 --nproc-per-node 3 x.py", "-n asks for 2"),
        ("run --role MS_COOK=1 x.py", "MS_WORKER, MS_SERVER, MS_PSERVER"),
        ("run --role MS_WORKER x.py", "ROLE=N"),
        ("run --role MS_WORKER=1 --role MS_WORKER=1 x.py", "twice"),
        ("run --role MS_WORKER=1000 --role MS_SERVER=25 x.py", "1025"),
        ("run -n 1 --role MS_SERVER=1 x.py", "workers alone"),
        ("run --nnodes 2 -n 2 x.py", "--nproc-per-node"),
        ("run --nnodes 2 --node-rank 2 --nproc-per-node 1 x.py", "less than --nnodes"),
        ("run --hosts a:2 --nnodes 2 x.py", "leave out --nnodes"),
        ("run --hosts a:2 --hostfile f x.py", "not both"),
        ("run --hosts a:2 -n 3 x.py", "only 2 slots"),
        ("run --hosts=-oProxyCommand=x x.py", "entry 1"),
        ("run --hostfile /no/such/file x.py", "/no/such/file"),
        ("run --hosts a --ssh ' x.py", "--ssh"),
    ],
)
def test_a_bad_command_line_is_refused_with_the_reason(words, complaint, capsys):
    assert main(words.split()) == 2
    assert complaint in capsys.readouterr().err


def test_a_bad_variable_is_named(monkeypatch, capsys):
    monkeypatch.setenv("COLLECTIVES_TRANSPORT", "pigeon")
    assert main(["run", "-n", "1", "x.py"]) == 2
    assert "COLLECTIVES_TRANSPORT: 'pigeon'" in capsys.readouterr().err


@pytest.mark.parametrize("start", [["show.py"], ["-m", "show"], ["--", "show.py"]], ids=" ".join)
def test_everything_after_the_name_is_the_programs(start, program, tmp_path):
    program(SHOW_ARGUMENTS, "show.py")
    theirs = ["-n", "7", "--help", "--", "-m", "x", "--tag-output", "", "a b", "$HOME"]
    job = succeed("-n", 1, *start, *theirs, cwd=tmp_path)
    assert json.loads(job.stdout) == [sys.executable, *theirs]


def test_dry_run_prints_the_plan_and_contacts_nobody(tmp_path, capsys, monkeypatch):
    monkeypatch.delattr("socket.getaddrinfo")
    monkeypatch.delattr("os.fork")
    hostfile = tmp_path / "hosts"
    hostfile.write_bytes(b"# ours\r\n\r\nleft slots=2\r\nw[1-2].lab:2\r\n")
    for source in (["--hostfile", str(hostfile)], ["--hosts", "left:2,w1.lab:2,w2.lab"]):
        assert main(["run", *source, "-n", "3", "--dry-run", "x.py"]) == 0
        assert capsys.readouterr().out.splitlines() == [
            "rank 0  left    local rank 0",
            "rank 1  left    local rank 1",
            "rank 2  w1.lab  local rank 0",
        ]


def test_the_launcher_loads_no_numpy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "run", "-n", "1", "true"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stderr
    assert "zmq" in imports
    assert "numpy" not in imports


def test_windows_gets_one_line_that_points_to_wsl():
    source = "import sys; from launcher.__main__ import main; sys.platform = 'win32'; sys.exit(main(['run']))"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "does not support Windows" in line and "WSL" in line
