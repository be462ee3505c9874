"""Starts a program on the test hosts, in each of the ways that people start one."""

import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.benchmarks.peers import peer
from tests.cluster.testbed import eventually
from tests.jobs import COMMAND

PROGRAMS = Path(__file__).with_name("programs")
OURS = ("flags", "ssh")
FOREIGN = ("srun", "srun-pmi2", "mpich", "openmpi", "torchrun")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
TOKEN = "any text of 16 characters or more"


class Running:
    """The launchers of one job. They write to a common pair of files, which can be read while they run."""

    def __init__(self, hosts, launchers, stdout, stderr, bystanders):
        self.launchers = launchers
        self._hosts, self._stdout, self._stderr, self._bystanders = hosts, stdout, stderr, bystanders

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def lines(self, word):
        """The rest of each line of output that starts with `word`, sorted."""
        return sorted(line[len(word) :].strip() for line in self.stdout.splitlines() if line.startswith(word))

    def await_lines(self, word, count):
        def ended():
            return all(launcher.poll() is not None for launcher in self.launchers)

        eventually(lambda: len(self.lines(word)) >= count or ended(), 60)
        assert len(self.lines(word)) >= count, self.stderr

    def wait(self, timeout=60):
        """Each launcher's status."""
        return [launcher.wait(timeout) for launcher in self.launchers]

    def succeed(self, timeout=60):
        assert not any(self.wait(timeout)), self.stderr
        return self

    def processes(self):
        """Whatever the job has running, on any host."""
        return self._hosts.all_processes() - self._bystanders


class Launchers:
    """`service` returns the fixture `ssh` or `slurm` by name, so that only those in need start."""

    def __init__(self, hosts, service):
        self._hosts, self._service = hosts, service
        self._jobs = 0

    def start(self, way, program, *arguments, counts=(2, 2), in_turn=False, options=(), env=None, **popen):
        """`counts` are the ranks of h1 and of h2. With `in_turn`, consecutive ranks go to different hosts."""
        env = {"COLLECTIVES_SHARED_FOLDER": self._hosts.folder / "shared", **(env or {})}
        if way == "flags":
            env.setdefault("COLLECTIVES_TOKEN", TOKEN)
        elif way.startswith("srun"):
            env |= self._service("slurm")
        commands = self._commands(way, counts, in_turn, forwarded=["PYTHONPATH", *env])
        words = [*options, *[sys.executable] * (way in FOREIGN and way != "torchrun"), PROGRAMS / program, *arguments]
        return self.start_commands([(host, [*command, *words]) for host, command in commands], env, **popen)

    def run(self, way, program, *arguments, **options):
        """Like `start`, for a job that must succeed and leave nothing behind."""
        with self.start(way, program, *arguments, **options) as job:
            job.succeed()
            eventually(lambda: not job.processes())
        return job

    @contextmanager
    def start_commands(self, commands, env=None, **popen):
        """Start each of `commands`, which are pairs of a host and a command line."""
        self._jobs += 1
        paths = [self._hosts.folder / f"job{self._jobs}.{name}" for name in ("out", "err")]
        bystanders = self._hosts.all_processes()
        with ExitStack() as stack:
            stdout, stderr = (stack.enter_context(open(path, "a")) for path in paths)
            launchers = [
                stack.enter_context(self._hosts.started(host, *command, env=env, stdout=stdout, stderr=stderr, **popen))
                for host, command in commands
            ]
            yield Running(self._hosts, launchers, *paths, bystanders)

    def _commands(self, way, counts, in_turn, forwarded):
        nodes = [(host, count) for host, count in zip(("h1", "h2"), counts, strict=True) if count]
        listed, size = ",".join(f"{host}:{count}" for host, count in nodes), sum(counts)
        match way:
            case "flags":
                command = [*COMMAND, "run", "--nnodes", len(nodes), "--master-addr", nodes[0][0]]
                return [
                    (host, [*command, "--node-rank", node, "--nproc-per-node", count])
                    for node, (host, count) in enumerate(nodes)
                ]
            case "torchrun":
                command = [*TORCHRUN, "--nnodes", len(nodes), "--rdzv-backend", "c10d", "--rdzv-endpoint", "h1:29400"]
                return [(host, [*command, "--nproc-per-node", count]) for host, count in nodes]
            case "ssh":
                command = [*COMMAND, "run", "--ssh", self._service("ssh"), "--hosts", listed, "--env", "PYTHONPATH"]
            case "srun" | "srun-pmi2":
                command = ["srun", "-N", len(nodes), "-n", size, "-m", "cyclic" if in_turn else f"plane={counts[0]}"]
                command += ["--mpi=pmi2"] * (way == "srun-pmi2")
            case "mpich":
                command = [peer(way).mpiexec, "-launcher", "ssh", "-launcher-exec", self._service("ssh")]
                command += ["-hosts", "h1,h2" if in_turn else listed, "-n", size]
            case "openmpi":
                command = [peer(way).mpiexec, "--allow-run-as-root", "--prtemca", "plm_ssh_agent", self._service("ssh")]
                command += ["-H", listed, "-n", size, "--bind-to", "none", "--map-by", "node" if in_turn else "slot"]
                command += [word for name in forwarded for word in ("-x", name)]
        return [("h1", command)]
