"""Addresses, firewalls, traffic and broken links, between real hosts."""

import json
import time

import pytest

from tests.cluster.launchers import PROGRAMS, TOKEN
from tests.cluster.testbed import ADDRESSES, eventually
from tests.jobs import COMMAND

pytestmark = pytest.mark.cluster

LIMIT = 2  # seconds of silence after which a host is lost


def listening(hosts, host):
    """The (address, port) of every TCP listener on `host`."""
    rows = hosts.succeed(host, "ss", "--listening", "--tcp", "--numeric", "--no-header").stdout.splitlines()
    return {(address, int(port)) for address, _, port in (row.split()[3].rpartition(":") for row in rows)}


def node(number, *options):
    return [
        *COMMAND,
        "run",
        "--nnodes=2",
        f"--node_rank={number}",
        "--nproc_per_node=1",
        *options,
        PROGRAMS / "meet.py",
    ]


def test_bytes_on_the_link(launchers):
    costs = json.loads(launchers.run("flags", "count_bytes.py", counts=(4, 4)).lines("costs")[0])
    limits = {"all_reduce": 2.2, "broadcast": 1.2}
    assert len(costs) == 10
    assert {call: cost for call, cost in costs.items() if not 0.95 < cost <= limits[call.split()[0]]} == {}


def test_ranks_of_one_host_share_memory(launchers, hosts):
    launchers.run("flags", "same_bits.py")
    assert hosts.sent_bytes("h2", "lo") < 100_000 < 10_000_000 < hosts.sent_bytes("h2")


def test_the_zmq_transport_is_encrypted_and_the_others_are_not(launchers, hosts, program):
    script = program("import collectives, numpy; collectives.init().broadcast(numpy.full(100_000, 0x5A, 'uint8'))")
    hosts.firewall("h2", "meta l4proto tcp @th,2048,64 0x5a5a5a5a5a5a5a5a counter")
    for transport, readable in [("zmq", False), ("auto", True)]:
        launchers.run("flags", script, counts=(1, 1), options=["--transport", transport])
        assert ("packets 0 " not in hosts.succeed("h2", "nft", "list", "ruleset").stdout) == readable


@pytest.mark.parametrize(
    ("way", "transport", "activity"),
    [("flags", "auto", "busy"), ("flags", "zmq", "busy"), ("ssh", "auto", "idle"), ("mpich", "auto", "busy")],
)
def test_a_cut_link_is_named_on_both_sides(launchers, hosts, way, transport, activity):
    variables = {"COLLECTIVES_HOST_TIMEOUT": LIMIT, "COLLECTIVES_TRANSPORT": transport}
    with launchers.start(way, "endless.py", activity, env=variables) as job:
        job.await_lines("ready", 4)
        ranks = {int(line.split()[1]) for line in job.lines("ready")}
        hosts.cut("h2")
        start = time.monotonic()
        job.await_lines("lost", 1)
        assert time.monotonic() - start < LIMIT + 1.5
        eventually(lambda: not ranks & job.processes())
        if way != "mpich":  # which waits for its own connection
            assert all(job.wait(15))
    assert "PeerLostError" in job.stderr
    for line in job.lines("lost"):
        assert ("h2" if line[0] in "01" else "h1") in line


@pytest.mark.parametrize("activity", ["busy", "idle"])
def test_a_silent_zmq_link_between_ranks_that_still_reach_the_coordinator(launchers, hosts, activity):
    options = ["--host-timeout", LIMIT, "--transport", "zmq"]
    with launchers.start("flags", "endless.py", activity, counts=(1, 1), options=options) as job:
        job.await_lines("ready", 2)
        owner = f"pid={job.lines('ready')[0].split()[1]},"
        sockets = [line.split() for line in hosts.succeed("h1", "ss", "-tanpH").stdout.splitlines() if owner in line]
        ports = ", ".join({fields[3].rpartition(":")[2] for fields in sockets})
        hosts.firewall("h1", f"tcp dport {{ {ports} }} drop")
        start = time.monotonic()
        job.await_lines("lost", 1)
        assert time.monotonic() - start < LIMIT + 2.5
        assert all(job.wait(15))
    assert "lost its connection to rank" in job.stderr


@pytest.mark.parametrize(("way", "transport"), [("flags", "auto"), ("ssh", "zmq"), ("srun", "auto")])
def test_a_busy_peer_is_never_dropped(launchers, way, transport):
    variables = {"COLLECTIVES_HOST_TIMEOUT": LIMIT, "COLLECTIVES_TRANSPORT": transport}
    assert launchers.run(way, "busy.py", 2 * LIMIT, counts=(1, 1), env=variables).lines("met") == ["2"] * 2


@pytest.mark.parametrize(("transport", "verdict"), [("auto", "drop"), ("auto", "reject"), ("zmq", "drop")])
def test_a_blocked_data_port_is_named(launchers, hosts, transport, verdict):
    for host in ADDRESSES:  # node 0's launcher needs the first ports of the range for itself
        hosts.firewall(host, f"ip saddr 10.77.0.0/24 tcp dport {'50001' if host == 'h1' else '50000'}-50009 {verdict}")
    options = ["--port-range", "50000-50009", "--host-timeout", LIMIT, "--transport", transport]
    with launchers.start("flags", "meet.py", counts=(1, 1), options=options) as job:
        assert all(job.wait(20))
    assert "PeerLostError" in job.stderr
    assert any(f"rank {n}" in job.stderr and f"10.77.0.{n + 1}" in job.stderr for n in (0, 1)), job.stderr
    assert "5000" in job.stderr


@pytest.mark.parametrize(("way", "transport"), [("flags", "auto"), ("ssh", "zmq"), ("mpich", "auto")])
def test_a_port_range_gets_through_a_firewall(launchers, hosts, way, transport):
    for host in ADDRESSES:
        rules = ["tcp dport { 22, 29500, 50000-50009, 51000-51009 } accept", "tcp flags == syn reject"]
        hosts.firewall(host, *rules)
    variables = {"COLLECTIVES_PORT_RANGE": "50000-50009", "COLLECTIVES_TRANSPORT": transport}
    job = launchers.run(way, "meet.py", env={**variables, "MPIEXEC_PORT_RANGE": "51000:51009"})
    assert job.lines("met") == ["4"] * 4


@pytest.mark.parametrize("way", ["flags", "srun"])
def test_too_few_ports(launchers, way):
    with launchers.start(way, "meet.py", counts=(3, 3), env={"COLLECTIVES_PORT_RANGE": "50000-50001"}) as job:
        assert all(job.wait(20))
    assert "50000" in job.stderr and "50001" in job.stderr


@pytest.mark.parametrize("way", ["flags", "ssh", "srun"])
def test_hostnames_that_mean_loopback_beside_a_docker_bridge(launchers, hosts, request, way):
    if way == "srun":
        request.getfixturevalue("slurm")
    for host in ADDRESSES:
        hosts.add_interface(host, "docker0", "172.17.0.1/16")
        hosts.set_names(host, {**ADDRESSES, host: "127.0.1.1"})
    assert launchers.run(way, "meet.py").lines("met") == ["4"] * 4


@pytest.mark.parametrize("way", ["flags", "ssh", "openmpi"])
def test_a_named_interface_carries_the_data(launchers, hosts, program, way):
    hosts.add_link("fast0", {"h1": "10.78.0.1/24", "h2": "10.78.0.2/24"})
    script = program("import collectives, numpy; collectives.init().all_reduce(numpy.ones(1 << 20))")
    launchers.run(way, script, env={"COLLECTIVES_INTERFACE": "fast0"})
    for host in ADDRESSES:
        assert hosts.sent_bytes(host) < 1 << 20 < 8 << 20 < hosts.sent_bytes(host, "fast0")


@pytest.mark.parametrize("way", ["flags", "srun"])
def test_an_interface_that_one_host_lacks(launchers, hosts, way):
    hosts.add_interface("h1", "fast0", "10.78.0.1/24")
    with launchers.start(way, "meet.py", env={"COLLECTIVES_INTERFACE": "fast0"}) as job:
        assert all(job.wait(20))
    assert "h2 has no working interface 'fast0'" in job.stderr


@pytest.mark.parametrize("way", ["flags", "mpich"])
def test_a_job_on_one_host_listens_on_loopback_only(launchers, hosts, ssh, tmp_path, way):
    before = listening(hosts, "h1") | {("0.0.0.0", 51000)}  # mpiexec's own
    variables = {"COLLECTIVES_TRANSPORT": "zmq", "MPIEXEC_PORT_RANGE": "51000:51000"}
    with launchers.start(way, "meet.py", tmp_path / "go", counts=(2, 0), env=variables) as job:
        job.await_lines("met", 2)
        assert {address for address, _ in listening(hosts, "h1") - before} == {"127.0.0.1"}
        (tmp_path / "go").touch()
        job.succeed()


def test_one_host_whose_name_resolves_to_nothing(hosts):
    hosts.set_names("h1", {})
    assert hosts.succeed("h1", *COMMAND, "run", "-n", 2, PROGRAMS / "meet.py").stdout == "met 2\n" * 2


@pytest.mark.parametrize("transport", ["auto", "zmq"])
def test_hosts_with_only_ipv6(launchers, hosts, transport):
    for number, (host, address) in enumerate(ADDRESSES.items(), 1):
        hosts.ip(host, f"address delete {address}/24 dev eth0")
        hosts.ip(host, f"address add fd00::{number}/64 dev eth0 nodad")
    commands = [("h1", node(0, "--master_addr=fd00::1")), ("h2", node(1, "--master_addr=[fd00::1]"))]
    with launchers.start_commands(commands, {"COLLECTIVES_TOKEN": TOKEN, "COLLECTIVES_TRANSPORT": transport}) as job:
        assert job.succeed().lines("met") == ["2"] * 2


def test_both_spellings_of_ipv6_loopback(launchers):
    commands = [("h0", node(0, "--master_addr=::1")), ("h0", node(1, "--master_addr=[::1]"))]
    with launchers.start_commands(commands, {"COLLECTIVES_TOKEN": TOKEN}) as job:
        assert job.succeed().lines("met") == ["2"] * 2


def test_without_ipv6_a_name_of_both_kinds_uses_ipv4_quietly(launchers, hosts):
    for host in ADDRESSES:
        hosts.succeed(host, "sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
        hosts.set_names(host, {"h1 both": "fd00::1", **ADDRESSES})
    job = launchers.run("flags", "meet.py")
    assert (job.lines("met"), job.stderr) == (["4"] * 4, "")


def test_nodes_start_in_any_order(launchers):
    late = ["sh", "-c", 'sleep 1; exec "$@"', "late"]
    commands = [("h2", node(1, "--master_addr=h1")), ("h1", [*late, *node(0, "--master_addr=h1")])]
    with launchers.start_commands(commands, {"COLLECTIVES_TOKEN": TOKEN}) as job:
        assert job.succeed().lines("met") == ["2"] * 2


def test_a_node_with_another_token_never_arrives(launchers):
    options = ["--master_addr=h1", "--rendezvous-timeout=2"]
    commands = [("h1", node(0, *options)), ("h2", ["env", f"COLLECTIVES_TOKEN=not {TOKEN}", *node(1, *options)])]
    with launchers.start_commands(commands, {"COLLECTIVES_TOKEN": TOKEN}) as job:
        assert all(job.wait(20))
    assert "JobTimeoutError" in job.stderr and "node 1" in job.stderr and "COLLECTIVES_TOKEN" in job.stderr
    assert job.stdout == ""
