"""Test hosts made of network namespaces, which reach each other and nothing else. Needs root and iproute2.

`h1` and `h2` share a switch, and `h0` has only loopback. They share files and process ids, but not hostnames.
"""

import itertools
import json
import os
import secrets
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.jobs import environment

ADDRESSES = {"h1": "10.77.0.1", "h2": "10.77.0.2"}
HOSTS = ("h0", *ADDRESSES)
_ENTER = 'hostname "$0" && mount -B "$1" /etc/hosts && mount -B /dev/null /etc/resolv.conf && shift && exec "$@"'


def eventually(condition, seconds=15):
    """Wait until `condition()` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


def finish(process, timeout=90):
    stdout, stderr = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def _check(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


class Hosts:
    """A context manager. On the way out it ends whatever still runs on the hosts, and removes them."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._prefix = f"collectives-{secrets.token_hex(4)}-"

    def __enter__(self):
        with ExitStack() as undo:
            for host in ("switch", *HOSTS):
                _check("ip", "netns", "add", self._prefix + host)
                undo.callback(self._remove, host)
                self.ip(host, "link set lo up")
                self.set_names(host, ADDRESSES)
            self.ip("switch", "link add br0 up type bridge")
            for host, address in ADDRESSES.items():
                self.ip("switch", f"link add {host} up master br0 type veth peer name eth0 netns {self._prefix}{host}")
                self.ip(host, f"address add {address}/24 dev eth0")
                self.ip(host, "link set eth0 up")
            for host in ADDRESSES:
                self._await_carrier(host, "eth0")
                self._await_carrier("switch", host)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error):
        self._undo.close()

    def command(self, host, *command):
        """The command line that runs `command` on `host`, in the same process."""
        enter = ["ip", "netns", "exec", self._prefix + host, "unshare", "--uts", "sh", "-c", _ENTER]
        return [*enter, host, str(self.folder / f"{host}.names"), *map(str, command)]

    @contextmanager
    def started(self, host, *command, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        variables = environment(**env or {})
        with subprocess.Popen(self.command(host, *command), env=variables, **defaults | options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, host, *command, timeout=90, **options):
        with self.started(host, *command, **options) as process:
            return finish(process, timeout)

    def succeed(self, host, *command, **options):
        done = self.run(host, *command, **options)
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def ip(self, host, arguments):
        return _check("ip", "-n", self._prefix + host, *arguments.split())

    def add_interface(self, host, name, address):
        """One that is up, and leads nowhere."""
        self.ip(host, f"link add {name} up type veth peer name {name}-end")
        self.ip(host, f"link set {name}-end up")
        self.ip(host, f"address add {address} dev {name}")
        self._await_carrier(host, name)

    def add_link(self, name, addresses):
        """A second network, straight from h1 to h2."""
        self.ip("h1", f"link add {name} type veth peer name {name} netns {self._prefix}h2")
        for host, address in addresses.items():
            self.ip(host, f"address add {address} dev {name}")
            self.ip(host, f"link set {name} up")
        for host in addresses:
            self._await_carrier(host, name)

    def _await_carrier(self, host, name):
        """The kernel marks a new link as running up to a second after it is set up."""
        eventually(lambda: json.loads(self.ip(host, f"-json link show {name}"))[0]["operstate"] == "UP")

    def sent_bytes(self, host, interface="eth0"):
        return json.loads(self.ip(host, f"-json -stats link show {interface}"))[0]["stats64"]["tx"]["bytes"]

    def firewall(self, host, *rules):
        """Apply nftables' `rules` to the packets that reach `host` from others."""
        chain = ["type filter hook input priority 0", "iif lo accept", *rules]
        self.succeed(host, "nft", f"table inet test {{ chain input {{ {'; '.join(chain)}; }}; }}")

    def set_names(self, host, addresses):
        """Write the /etc/hosts of `host`."""
        lines = ["127.0.0.1 localhost h0", *(f"{address} {name}" for name, address in addresses.items())]
        (self.folder / f"{host}.names").write_text("\n".join(lines) + "\n")

    def cut(self, host):
        """Unplug `host` at the switch: nobody is told, and TCP goes silent."""
        self.ip("switch", f"link set {host} nomaster")

    def shape(self, rate):
        for host in ADDRESSES:
            limit = f"qdisc add dev eth0 root tbf rate {rate} burst 256kb latency 50ms"
            _check("tc", "-n", self._prefix + host, *limit.split())

    def processes(self, host):
        return {int(pid) for pid in _check("ip", "netns", "pids", self._prefix + host).split()}

    def all_processes(self):
        return set().union(*map(self.processes, HOSTS))

    def kill_all(self, host):
        """Only what we started can be in our namespace. All are stopped first, so that none outlives another."""
        pids = self.processes(host)
        for number, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), pids):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return len(pids)

    def _remove(self, host):
        try:
            eventually(lambda: not self.kill_all(host))
        finally:
            _check("ip", "netns", "del", self._prefix + host)
