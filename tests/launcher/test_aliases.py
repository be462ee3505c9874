"""What the launcher does for `--as`. The libraries' own interfaces are tested in their folders."""

import json
import os
import subprocess
import sys

from collectives._control.bootstrap.discovery import foreign_place
from launcher._agent.aliases import with_aliases
from tests.jobs import ROOT, environment, succeed
from tests.launcher.support import shell

IS_OURS = "import mindspore; print(mindspore.__name__)"


def test_every_python_under_a_remote_rank_has_the_alias_and_its_own_sitecustomize(program, tmp_path, fake_ssh):
    program("VALUE = 'mine'", "sitecustomize.py")
    program(f"import sitecustomize; print(sitecustomize.VALUE); {IS_OURS}", "inner.py")
    program("import subprocess, sys; subprocess.run([sys.executable, '-m', 'inner'])", "outer.py")
    flags = "--hosts", "a", "--ssh", fake_ssh, "--env", f"PYTHONPATH={tmp_path}", "--as", "mindspore"
    job = succeed(*flags, *shell(f"{sys.executable} outer.py"), cwd=tmp_path)
    assert (job.stdout.split(), job.stderr) == (["mine", "collectives"], "")


def test_a_python_without_collectives_runs_but_cannot_load_the_real_library(program, tmp_path):
    program("", "mpi4py.py")
    variables = with_aliases(environment(PYTHONPATH=tmp_path), ["mpi4py"])
    command = [sys.executable, "-S", "-P", "-c", "import sitecustomize; print('ran'); import mpi4py"]
    other = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert other.stdout == "ran\n"
    assert "does not have collectives installed" in other.stderr


def test_without_the_flag_the_paths_are_left_alone():
    job = succeed("-n", 1, *shell("echo $PYTHONPATH; echo $PATH; echo $PMI_SIZE$RANK_ID"))
    assert job.stdout.splitlines() == [str(ROOT), os.environ["PATH"], ""]


def test_ranks_have_the_variables_of_msrun_and_mpiexec():
    names = "$MS_ROLE $RANK_ID $RANK_SIZE $DEVICE_ID $MS_NODE_ID $MS_WORKER_NUM $PMI_RANK $PMI_SIZE $PMI_FD"
    flags = "--role", "MS_WORKER=2", "--role", "MS_SERVER=1", "--as", "mindspore", "--as", "mpi4py"
    job = succeed(*flags, *shell(f"echo {names}"), env={"PMI_FD": 9})
    assert sorted(job.stdout.splitlines()) == [
        "MS_SERVER 0 1 0 0 2 0 1",
        "MS_WORKER 0 2 0 0 2 0 2",
        "MS_WORKER 1 2 1 1 2 1 2",
    ]


def test_mpirun_starts_a_new_job_of_ours():
    job = succeed("-n", 1, "--as", "mpi4py", *shell("mpirun -n 2 sh -c 'echo $COLLECTIVES_JOB'"))
    assert sorted(json.loads(line)["rank"] for line in job.stdout.splitlines()) == [0, 1]


def test_our_own_pmi_variables_are_no_sign_of_another_launcher(monkeypatch):
    for name, value in {"_COLLECTIVES_AS": "mpi4py", "PMI_RANK": "1", "PMI_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert foreign_place() is None
