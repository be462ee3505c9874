"""Real sshd and Slurm on the test hosts. They end with the hosts."""

import shlex
import subprocess
from pathlib import Path

from tests.cluster.testbed import ADDRESSES, eventually


def _daemon(hosts, host, *command, env=None):
    """Start a command that puts itself in the background."""
    with open(hosts.folder / "daemons.log", "a") as log:
        hosts.succeed(host, *command, env=env, stdout=log, stderr=log)


def start_sshd(hosts):
    """Return the path of a program that stands for `ssh`, with the options that reach both hosts."""
    folder = hosts.folder
    Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"* {(folder / 'host_key.pub').read_text()}")
    for host in ADDRESSES:
        pid_file = folder / f"{host}.sshd.pid"
        options = [f"-oAuthorizedKeysFile={folder}/user_key.pub", "-oStrictModes=no", f"-oPidFile={pid_file}"]
        _daemon(hosts, host, "/usr/sbin/sshd", "-f", "/dev/null", "-h", folder / "host_key", *options)
        eventually(pid_file.exists)
    options = ["-F", "none", "-i", f"{folder}/user_key", f"-oUserKnownHostsFile={folder}/known_hosts"]
    # The default key exchange costs a tenth of a second.
    options += ["-oBatchMode=yes", "-oKexAlgorithms=curve25519-sha256"]
    program = folder / "rsh"
    program.write_text(f'#!/bin/sh\nexec ssh {shlex.join(options)} "$@"\n')
    program.chmod(0o755)
    return program


def start_slurm(hosts):
    """Return the variables under which `srun` finds the cluster."""
    folder = hosts.folder
    # The hosts hide the cgroup mounts, without which slurmd's detection gives up.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    settings = [
        "ClusterName=test",
        "SlurmctldHost=h1",
        f"AuthInfo=socket={folder}/munge",
        f"StateSaveLocation={folder}/state",
        f"SlurmdSpoolDir={folder}/%n",
        f"SlurmctldPidFile={folder}/slurmctld.pid",
        f"SlurmdPidFile={folder}/%n.slurmd.pid",
        "ProctrackType=proctrack/linuxproc",
        "SlurmdParameters=config_overrides",
        "NodeName=h[1-2] CPUs=8",
        "PartitionName=all Nodes=ALL Default=YES",
    ]
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    variables = {"SLURM_CONF": folder / "slurm.conf"}
    subprocess.run(["mungekey", "--create", "--keyfile", folder / "munge.key"], check=True)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
    _daemon(hosts, "h1", "munged", "--force", "--socket", folder / "munge", *files)
    _daemon(hosts, "h1", "slurmctld", env=variables)
    for host in ADDRESSES:
        (folder / host).mkdir()
        _daemon(hosts, host, "slurmd", env=variables)
    eventually(lambda: hosts.run("h1", "sinfo", "-ho", "%D %t", env=variables).stdout.split() == ["2", "idle"], 60)
    return variables
