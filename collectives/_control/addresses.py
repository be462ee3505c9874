"""Finds an address of this host that the other hosts can reach. Nothing here sends a packet to a peer.

Bad input is a ValueError whose text can be shown to the user as it is.
"""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Interface, IPv6Address, IPv6Interface, ip_address, ip_interface

LOOPBACK = "127.0.0.1"
# Networks of containers and virtual machines. Every host has the same address there, and none can reach another's.
_PRIVATE_BRIDGES = ("docker", "br-", "virbr", "podman", "cni", "flannel", "lxcbr", "lxdbr", "vboxnet", "vmnet")


def split_address(text: str) -> tuple[str, int | None]:
    """The host and port of `name`, `name:80`, `::1`, `[::1]` or `[::1]:80`."""
    with suppress(ValueError):
        IPv6Address(text)
        return text, None
    match = re.fullmatch(r"(?:\[([^][\s]+)\]|([^][:\s]+))(?::([0-9]{1,5}))?", text)
    if not match or int(match[3] or 0) > 65535:
        raise ValueError(f"{text!r} is no address: write host, host:port or [IPv6 address]:port")
    return match[1] or match[2], int(match[3]) if match[3] else None


def join_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_ports(text: str) -> tuple[int, int]:
    """The first and last port of `50000-50100`."""
    match = re.fullmatch(r"([0-9]{1,5})[-:]([0-9]{1,5})", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2]) <= 65535:
        raise ValueError(f"{text!r} is no range of ports: write first-last, between 1 and 65535, as in 50000-50100")
    return int(match[1]), int(match[2])


def host_identity() -> str:
    """Equal for processes that share a loopback interface. Containers share a boot id, and clones a hostname."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()}/{os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return socket.gethostname()


def resolve(host: str) -> list[str]:
    """The numeric addresses of `host`, IPv4 first, so that a host with IPv6 off never notices."""
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ValueError(f"cannot find the address of {host!r}: {error}") from None
    return sorted(dict.fromkeys(str(answer[4][0]) for answer in answers), key=lambda address: ":" in address)


def is_loopback(host: str) -> bool:
    """Whether `host` means loopback wherever it is read. A hostname that is 127.0.1.1 only at home does not."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "ip6-localhost")


def is_local(host: str) -> bool:
    """Whether `host` names this host."""
    if is_loopback(host) or host.lower() == socket.gethostname().lower():
        return True
    try:
        return any(is_loopback(address) or _source_towards(address) == address for address in resolve(host))
    except ValueError:
        return False


def reachable_address(peers: Iterable[str] = (), interface: str | None = None) -> str:
    """Where this host should listen in a job of several hosts.

    `peers` are names or addresses of hosts of the job, and may include this one. The route to a peer decides, a peer
    on one of our own networks first. Failing that, it is the best of `own_addresses`. An `interface` overrules both.
    """
    ours = _usable(interface)
    targets = []
    for peer in peers:
        with suppress(ValueError):  # it may be an alias that only ssh knows
            targets += resolve(peer)
    targets.sort(key=lambda target: not any(ip_address(target) in own.network for own in ours))
    usable = [str(own.ip) for own in ours]
    for target in targets:
        source = _source_towards(target)
        # Use a bridge's address only if the peer is on the bridge's own network.
        if source and (source in usable or not (interface or source == target or is_loopback(source))):
            return source
    if not usable:
        raise ValueError(
            f"{socket.gethostname()} has no address that other hosts can reach, only loopback and private bridges. "
            "Name the one to use with --interface or COLLECTIVES_INTERFACE."
        )
    return usable[0]


def own_addresses(interface: str | None = None) -> list[str]:
    """The addresses that other hosts may be able to reach, the likeliest first."""
    return [str(own.ip) for own in _usable(interface)]


def _usable(interface: str | None) -> list[IPv4Interface | IPv6Interface]:
    """`interface` is a name or one of our addresses. Without it: IPv4 first, then the default route's address."""
    import psutil

    working = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        (name, ip_interface(f"{entry.address}/{int(ip_address(entry.netmask or 0)).bit_count()}"))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        # An IPv6 address with a zone means nothing on another host.
        if name in working and entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address
    ]
    default = _default_interfaces()
    found.sort(key=lambda pair: (pair[1].is_link_local, pair[1].version, pair[0] not in default))
    if not interface:
        return [
            own
            for name, own in found
            if not own.is_loopback and (name in default or not name.startswith(_PRIVATE_BRIDGES))
        ]
    if chosen := [own for name, own in found if interface in (name, str(own.ip))]:
        return chosen
    choices = ", ".join(f"{name} ({own.ip})" for name, own in found)
    raise ValueError(f"{socket.gethostname()} has no working interface {interface!r}. It has: {choices}")


def _default_interfaces() -> set[str]:
    try:
        with open("/proc/net/route") as routes:
            return {fields[0] for fields in map(str.split, routes) if fields[1] == fields[7] == "00000000"}
    except OSError:
        return set()


def _source_towards(address: str) -> str | None:
    """Our address on the route to `address`. Connecting a datagram socket only asks the routing table."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))
            return str(probe.getsockname()[0])
    except OSError:
        return None
