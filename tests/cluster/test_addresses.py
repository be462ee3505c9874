import sys

import pytest

from collectives._control import addresses


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("h1", ("h1", None)),
        ("h1:80", ("h1", 80)),
        ("10.0.0.1:65535", ("10.0.0.1", 65535)),
        ("::1", ("::1", None)),
        ("[::1]", ("::1", None)),
        ("[::1]:80", ("::1", 80)),
        ("fd00::1:80", ("fd00::1:80", None)),
    ],
)
def test_addresses_are_split_and_joined(text, parts):
    assert addresses.split_address(text) == parts
    assert addresses.split_address(addresses.join_address(parts[0], 7)) == (parts[0], 7)


@pytest.mark.parametrize("text", ["", "h1:", "h1:x", "h1:65536", "[::1", "a b", "a:1:2"])
def test_bad_addresses(text):
    with pytest.raises(ValueError, match="is no address"):
        addresses.split_address(text)


def test_port_ranges():
    assert addresses.parse_ports("50000-50100") == (50000, 50100)
    for text in ("50000", "0-5", "9-8", "1-65536", "a-b"):
        with pytest.raises(ValueError, match="no range of ports"):
            addresses.parse_ports(text)


def test_what_counts_as_loopback():
    assert all(map(addresses.is_loopback, ["127.0.0.1", "127.0.1.1", "::1", "LocalHost"]))
    assert not any(map(addresses.is_loopback, ["10.0.0.1", "h1", "0.0.0.0"]))


def test_a_named_interface_is_obeyed_or_refused():
    assert addresses.reachable_address(interface="127.0.0.1") == "127.0.0.1"
    with pytest.raises(ValueError, match=r"no working interface 'nope0'. It has: .*127\.0\.0\.1"):
        addresses.reachable_address(interface="nope0")


def chosen(hosts, host, *peers, interface=None):
    """What `reachable_address` returns on `host`, or its error."""
    source = f"from collectives._control.addresses import *; print(reachable_address({peers}, {interface!r}))"
    done = hosts.run(host, sys.executable, "-c", source)
    return done.stdout.strip() or done.stderr


@pytest.mark.cluster
def test_neither_loopback_nor_a_bridge_is_chosen(hosts):
    hosts.add_interface("h1", "docker0", "172.17.0.1/16")
    for own_name in ({"h1": "127.0.1.1"}, {"h1": "172.17.0.1"}, {}):
        hosts.set_names("h1", own_name)
        assert chosen(hosts, "h1", "h1") == "10.77.0.1"
    assert chosen(hosts, "h1", "172.17.0.2") == "172.17.0.1"  # a peer in a container
    hosts.add_interface("h0", "docker0", "172.17.0.1/16")
    assert "h0 has no address that other hosts can reach" in chosen(hosts, "h0")


@pytest.mark.cluster
def test_the_route_decides_between_two_networks(hosts):
    hosts.add_interface("h1", "office0", "192.168.9.1/24")
    hosts.ip("h1", "route add default via 192.168.9.254")
    assert chosen(hosts, "h1") == "192.168.9.1"
    assert chosen(hosts, "h1", "unknown-alias", "192.168.8.2", "h2") == "10.77.0.1"
    assert chosen(hosts, "h1", "h2", interface="office0") == "192.168.9.1"
