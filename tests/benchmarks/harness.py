"""What the comparisons share: their options, starting the contenders in turns, and printing figures beside targets."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from collectives._bench.calls import show_bytes
from launcher._commands.bench import parse_sizes
from tests.benchmarks.peers import peer
from tests.jobs import COMMAND, environment

RANK = Path(__file__).with_name("timed_rank.py")
MPIS = {"mpich": "MPICH", "openmpi": "Open MPI"}
_OVER_TCP = {
    "mpich": "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo",
    "openmpi": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo",
}
_MARK = "figures: "


def parser_for(description, rounds, ranks="2,4"):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=lambda text: [int(n) for n in text.split(",")], default=ranks)
    parser.add_argument("--sizes", type=parse_sizes, default="16,4K,64K,1M,16M", help="bytes of each rank's input")
    parser.add_argument("--rounds", type=int, default=rounds, help="the best one counts (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.04, help="for each cell in each round")
    return parser


def ours(ranks, transport="auto"):
    """The words that start a Python program on our launcher."""
    return [*COMMAND, "run", "-n", ranks, "--transport", transport]


def mpi(name, ranks, transport="auto"):
    """The same for an MPI. Open MPI yields its core when it knows that ranks outnumber cores."""
    mpiexec, python = peer(name)
    flags = ["--allow-run-as-root", "--oversubscribe"] if name == "openmpi" else []
    return ["env", *(_OVER_TCP[name].split() if transport != "auto" else []), mpiexec, *flags, "-n", ranks, python]


def timing(library, cells, seconds):
    """The program that times `cells`, each a call, a number of bytes and a dtype."""
    return [RANK, library, json.dumps(cells), seconds]


def run(command):
    done = subprocess.run(
        list(map(str, command)),
        env=environment(OMP_NUM_THREADS=1),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}status {done.returncode} from {' '.join(done.args)}")
    return done.stdout


def figures(command):
    """The list that the job's rank 0 passed to `timed_rank.report`."""
    return json.loads(run(command).partition(_MARK)[2].partition("\n")[0])


def best_in_turns(commands, rounds, measure=figures):
    """For each contender, the least of each figure. Turns even out a machine whose speed drifts."""
    results = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: [min(each) for each in zip(*(result[name] for result in results), strict=True)] for name in commands}


def name_of(cell):
    return f"{cell[0]} {show_bytes(cell[1])}" if cell[1] else cell[0]


def print_times(title, cells, times, speedups):
    print(f"\n{title + ', microseconds':40}", *(f"{name:>12}" for name in times), f"{'speed-up':>9}")
    for cell, speedup, *row in zip(cells, speedups, *times.values(), strict=True):
        print(f"{name_of(cell):40}", *(f"{seconds * 1e6:12,.2f}" for seconds in row), f"{speedup:8.2f}x", flush=True)


def print_against_target(what, value, unit, least=None, most=None):
    target = f"at least {least:g}" if most is None else f"at most {most:.3g}"
    met = value >= least if most is None else value <= most
    print(f"{what:68} {value:9.2f} {unit:4} target: {target:14} {'met' if met else 'MISSED'}", flush=True)
