"""Command lines that were written for mpirun, mpiexec and torchrun."""

import os
import re
import shlex
import socket
import sys

import pytest

from collectives._control.cores import usable_cores
from launcher.__main__ import main
from launcher._cli.parser import Parser, parse
from launcher._cli.spellings import SPELLINGS
from tests.jobs import ROOT, succeed
from tests.launcher.support import shell


def options_of(line):
    return vars(parse(Parser("", ""), shlex.split(line)))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-np 4 x.py -np 2 -mca", "-n4 x.py -np 2 -mca"),
        ("--np=4 -H a:2,b:2 x", "-n 4 --hosts a:2,b:2 x"),
        ("-c 4 --host a -N 2 x", "-n 4 --hosts a --nproc-per-node 2 x"),
        ("-hosts a,b -ppn 2 -l x", "--hosts a,b --nproc-per-node 2 --tag-output x"),
        ("-machinefile f -wdir /tmp x", "--hostfile f --wdir /tmp x"),
        ("-f f -iface ib0 x", "--hostfile f --interface ib0 x"),
        ("-hostfile f -map-by ppr:2:node -bind-to core:overload-allowed x", "--hostfile f -N 2 --bind-to core x"),
        ("-H a --map-by node:OVERSUBSCRIBE x", "--hosts a --map-by node --oversubscribe x"),
        ("-x A=1=2 -x ONE -x NOT_SET -x 'ON[E]' x", "--env A=1=2 --env ONE --env ONE x"),
        ("-genv A -1 -env B b=c -genv C=3 -genvlist ONE x", "--env A=-1 --env B=b=c --env C=3 --env ONE x"),
        ("-mca plm_rsh_args '-p 12345' x", "--ssh 'ssh -p 12345' x"),
        ("-mca plm_rsh_args '-p 1' -mca plm_rsh_agent rsh x", "--ssh 'rsh -p 1' x"),
        ("-H a:2 --host b,c -H a x", "--hosts a:2,b,c,a x"),
        ("-mca orte_default_hostfile f -mca rmaps_base_oversubscribe 1 x", "--hostfile f --oversubscribe x"),
        ("-hostfile f -default-hostfile g x", "--hostfile f x"),
        ("-map-by node:PE=1 -rank-by node -bind-to-core x", "--map-by node --bind-to core x"),
        ("--nproc_per_node=cpu --nnodes=2:2 x", f"--nproc-per-node {usable_cores()} --nnodes 2 x"),
        ("--nproc-per-node auto --rdzv_id=7 x", f"--nproc-per-node {usable_cores()} --rdzv-id 7 x"),
        ("-m --nproc 2 package -m", "--nproc-per-node 2 -mpackage -m"),
    ],
)
def test_their_line_means_ours(theirs, ours, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    assert options_of(theirs) == options_of(ours)
    assert options_of(theirs)["notices"] == []


def test_flags_that_tune_the_other_tool_share_one_notice():
    options = options_of("--allow-run-as-root -np 8 -mca btl ^openib --map-by socket:PE=4 --oversubscribe x.py -q")
    assert (options["n"], options["program"]) == (8, ["x.py", "-q"])
    assert options["notices"] == [
        "ignoring --allow-run-as-root, -mca btl, --map-by socket:PE=4, --oversubscribe, which this job does not need."
    ]


@pytest.mark.parametrize(
    "line", ["-map-by node:PE=4 -bind-to core", "-bind-to core:4", "-bind-to core -cpus-per-proc 4"]
)
def test_a_rank_that_asks_for_several_cores_is_not_kept_on_one(line):
    options = options_of(f"-np 2 {line} x.py")
    assert options["bind_to"] is None
    assert re.match("ignoring .*4", options["notices"][0])


def test_the_role_of_torchrun_is_a_label():
    options = options_of("--nproc_per_node=2 --local-ranks-filter 0 --role rank --tee 3 -m torchtitan.train")
    assert (options["role"], options["program"]) == ([], ["torchtitan.train"])
    assert "--role rank" in options["notices"][0]


def test_a_second_program_stays_an_argument_but_not_in_silence():
    options = options_of("-n 1 a.py : -n 2 b.py")
    assert options["program"] == ["a.py", ":", "-n", "2", "b.py"]
    assert "all ranks run one program" in options["notices"][0]


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("--nnodes 1:4 x", ["--nnodes: 1:4", "--nnodes 4", "--min-ranks"]),
        ("--nproc_per_node gpu x", ["--nproc-per-node", "a number, or cpu"]),
        ("--rdzv_backend etcd x", ["--rdzv-backend", "Write c10d"]),
        ("--standalone --nnodes 2 x", ["--standalone means one node"]),
        ("--nnodes 2 --rdzv-endpoint a:0 x", ["cannot be 0"]),
        ("--map-by ppr:2:socket x", ["--map-by ppr:2:socket", "--nproc-per-node"]),
        ("-n 2 --bind-to banana x", ["--bind-to", "core, none"]),
        ("-n 2 --timeout 5 x", ["--timeout 5", "`timeout SECONDS`"]),
        ("-H a,b -map-by node -rank-by slot x", ["-rank-by slot", "--map-by node"]),
        ("-H a,b -rank-by node x", ["-rank-by node", "--map-by node"]),
        ("-n 2 -outfile-pattern out.%r x", ["-outfile-pattern", "--log-dir"]),
        ("--role MS_SERVER x", ["is not ROLE=N"]),
        ("-n 2 -mca btl", ["-mca takes two values"]),
        ("-n 2 -nq 3 x", ["unrecognized arguments: -nq"]),
        ("-H a:2,b -np 4 x", ["only 3 slots", "--oversubscribe"]),
        ("-H a:2,b:2 -N 3 x", ["a has only 2 slots"]),
        ("-hosts a,b -ppn 2 -n 5 x", ["make only 4"]),
    ],
)
def test_what_we_cannot_give_is_refused_by_name(line, phrases, capsys):
    assert main(["run", *line.split()]) == 2
    complaint = capsys.readouterr().err
    assert all(phrase in complaint for phrase in phrases), complaint


@pytest.mark.parametrize(
    ("line", "places"),
    [
        ("-H a,b,c", "a b c"),
        ("-H a,b,c -n 2", "a b"),
        ("-H a,b -n 5", "a a a b b"),
        ("-H a,a,b -n 6", "a a a a b b"),
        ("-H a,b -ppn 2", "a a b b"),
        ("-H a,b -ppn 2 -n 3", "a a b"),
        ("-H a:4,b:4 -N 1", "a b"),
        ("-H a:2,b:1 -n 6 --oversubscribe", "a a a a b b"),
        ("-H a:4,b:1,c:4 -n 5 --map-by node", "a b c a c"),
        (f"-H localhost,b,127.0.0.1,{socket.gethostname()} -N 1", "localhost b"),
        ("--standalone", "localhost"),
        ("--rdzv-backend c10d --rdzv-endpoint localhost:0 --nnodes 1 --nproc-per-node 2", "localhost localhost"),
    ],
)
def test_where_the_ranks_go(line, places, capsys):
    assert main(["run", "--dry-run", *line.split()]) == 0
    assert [row.split()[2] for row in capsys.readouterr().out.splitlines()] == places.split()


def test_the_manual_has_every_spelling():
    manual = (ROOT / "docs/switching.md").read_text()
    names = [name for spelling in SPELLINGS for name in spelling.names.split()]
    assert [name for name in names if f"-{name}`" not in manual and f"-{name} " not in manual] == []


def test_a_line_for_mpirun_runs_across_hosts_on_the_same_python(fake_ssh, tmp_path):
    folder = tmp_path / "it's $here"
    folder.mkdir()
    (folder / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (folder / "python").chmod(0o755)
    (folder / "mine.py").write_text("import collectives; print(collectives.init().all_reduce(1))")
    line = "-np 3 -H", "a,b port=2202", "--map-by node -mca pml ob1 -x A=1 --ssh"
    flags = *line[0].split(), line[1], *line[2].split(), fake_ssh, "-wdir", tmp_path
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": folder.name}
    job = succeed(*flags, *shell("echo $RANK $HOST $A $PWD $(python -m mine)"), env=variables)
    assert sorted(job.stdout.splitlines()) == [f"{place} 1 {tmp_path} 3" for place in ("0 a", "1 b", "2 a")]
    assert job.stderr == "collectives: ignoring -mca pml, which this job does not need.\n"
    assert " -p 2202 b " in fake_ssh.with_name("calls").read_text()
