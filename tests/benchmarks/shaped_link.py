"""Time a float32 all_reduce on 2 hosts of 2 ranks, over a shaped link, beside MPICH and Open MPI.

As root, from the project's folder, on an idle machine: python -m tests.benchmarks.shaped_link
The contenders take turns. Each MPI runs with several settings, and its best counts. A time is the best of the rounds'
medians. The link's counters show that each contender really used it.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.peers import peer
from tests.cluster.services import start_sshd
from tests.cluster.testbed import ADDRESSES, Hosts
from tests.jobs import COMMAND

RANK = Path(__file__).with_name("shaped_link_rank.py")
PLACES = "h1:2,h2:2"
UCX = "UCX_TLS=tcp,self UCX_NET_DEVICES=eth0"  # or it finds that the test hosts share their memory
OFI = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=eth0"
MPICH = {
    "ucx": UCX,
    "ucx, host by host": f"{UCX} MPIR_CVAR_ALLREDUCE_COMPOSITION=1",
    "ofi": OFI,
    "ofi, host by host": f"{OFI} MPIR_CVAR_ALLREDUCE_COMPOSITION=1",
    "ofi, ring": f"{OFI} MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE=0 MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=ring",
}
OB1 = "pml=ob1 btl=self,sm,tcp btl_tcp_if_include=eth0 mpi_yield_when_idle=1"
TUNED = f"{OB1} coll=^han coll_tuned_use_dynamic_rules=1 coll_tuned_allreduce_algorithm"
OPEN_MPI = {
    "default": OB1,
    "host by host": f"{OB1} coll_han_priority=100",
    "host by host, unsegmented": f"{OB1} coll_han_priority=100 coll_han_use_simple_allreduce=1",
    "segmented ring": f"{TUNED}=5",
    "Rabenseifner": f"{TUNED}=6",
}


def contenders(ssh):
    """The command of each, by name."""
    commands = {"collectives": [*COMMAND, "run", "--ssh", ssh, "--hosts", PLACES, RANK, "ours"]}

    def options(flag, settings):
        return [word for setting in settings.split() for word in (flag, *setting.split("="))]

    mpiexec, python = peer("mpich")
    start = [mpiexec, "-launcher", "ssh", "-launcher-exec", ssh, "-hosts", PLACES, "-n", 4]
    for name, settings in MPICH.items():
        commands[f"MPICH, {name}"] = [*start, *options("-genv", settings), python, RANK, "mpi"]
    mpiexec, python = peer("openmpi")
    start = [mpiexec, "--allow-run-as-root", "--prtemca", "plm_ssh_agent", ssh, "-H", PLACES, "--bind-to", "none"]
    for name, settings in OPEN_MPI.items():
        commands[f"Open MPI, {name}"] = [*start, "-n", 4, *options("--mca", settings), python, RANK, "mpi"]
    return commands


def measure(hosts, command, size, calls):
    """Seconds for a call, and the arrays' worth of bytes that the busier host sent for it."""
    before = {host: hosts.sent_bytes(host) for host in ADDRESSES}
    output = hosts.succeed("h1", *command, size, calls, env={"OMP_NUM_THREADS": 1}, timeout=600).stdout
    sent = max(hosts.sent_bytes(host) - before[host] for host in ADDRESSES) / (1 + calls) / size
    if sent < 1:
        sys.exit(f"{command} found a way around the link")
    return float(re.search(r"seconds (\S+)", output)[1]), sent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", default="1gbit", help="as tc spells it")
    parser.add_argument("--bytes", type=int, default=16 << 20)
    parser.add_argument("--calls", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--least", type=float, default=0, help="fail below this speed-up over the faster MPI")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Hosts(folder) as hosts:
        hosts.shape(options.rate)
        commands = contenders(start_sshd(hosts))
        rounds = [
            {name: measure(hosts, command, options.bytes, options.calls) for name, command in commands.items()}
            for _ in range(options.rounds)
        ]
    best = {name: min(results[name] for results in rounds) for name in commands}
    print(f"{f'{options.bytes:,} bytes at {options.rate}':40} {'ms':>8} {'arrays sent':>12}")
    for name, (seconds, sent) in best.items():
        print(f"{name:40} {seconds * 1000:8.1f} {sent:12.2f}")
    ours, _ = best.pop("collectives")
    rival = min(best, key=best.get)
    speedup = best[rival][0] / ours
    print(f"{speedup:.3f}x the speed of the faster MPI ({rival})")
    sys.exit(speedup < options.least)


if __name__ == "__main__":
    main()
