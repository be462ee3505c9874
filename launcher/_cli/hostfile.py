"""Reads the hosts of a job from a hostfile or from `--hosts`, without looking any of them up.

Both return the hosts in order of first mention. Bad input is a ValueError that names its line or entry.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv6Address
from typing import NamedTuple

from collectives._control.job import MAX_RANKS

_LONGEST_LINE = 65536
_LONGEST_NAME = 255
_FORMS = "write host, host:2 or host slots=2, and for ssh's port add port=2222"
_TOO_MANY = f"that makes more than {MAX_RANKS:,} ranks, which is the most that a job can have"


class ListedHost(NamedTuple):
    name: str
    slots: int
    port: int | None = None  # ssh's
    is_bare: bool = False  # no line gives its slots, so it has one for each mention

    def joined(self, other: "ListedHost") -> "ListedHost":
        return self._replace(slots=self.slots + other.slots, is_bare=self.is_bare and other.is_bare)


def read_hostfile(path: str) -> list[ListedHost]:
    try:
        # Bytes that are not UTF-8 do no harm in a comment, and are refused anywhere else.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return _add_up(iter(lambda: file.readline(_LONGEST_LINE + 1), ""), path, "line")
    except OSError as error:
        raise ValueError(f"cannot read the hostfile {path}: {error.strerror}") from None


def parse_hosts(text: str) -> list[ListedHost]:
    """The hosts of `a:4,b:4`. A comma within brackets belongs to a range."""
    return _add_up(re.findall(r"(?:\[[^][]*\]|[^,])+", text), "--hosts", "entry")


def _add_up(lines: Iterable[str], source: str, unit: str) -> list[ListedHost]:
    hosts: dict[tuple[str, int | None], ListedHost] = {}
    total = 0
    for number, line in enumerate(lines, 1):
        try:
            for host in _parse_line(line):
                total += host.slots
                if total > MAX_RANKS:
                    raise ValueError(_TOO_MANY + ". If it is ssh's port, write port=N" * (host.slots > MAX_RANKS))
                key = host.name.lower(), host.port
                hosts[key] = hosts[key].joined(host) if key in hosts else host
        except ValueError as error:
            raise ValueError(f"{source}, {unit} {number}: {line.strip()[:60]!r}: {error}") from None
    if not hosts:
        raise ValueError(f"{source} names no host: {_FORMS}")
    return list(hosts.values())


def _parse_line(line: str) -> Iterator[ListedHost]:
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"it is longer than {_LONGEST_LINE:,} characters")
    line = line.partition("#")[0]
    if "\0" in line or "\N{REPLACEMENT CHARACTER}" in line:
        raise ValueError("this is not UTF-8 text")
    for sign in "=:" if line.count(":") == 1 else "=":
        line = sign.join(part.strip() for part in line.split(sign))
    if not line:
        return
    first, *options = line.split()
    pattern, count = _split_count(first)
    if options and options[0].isdecimal():
        # Grid Engine goes on with the queue, as queue@host, and a range of processors.
        has_queue = len(options) in (2, 3) and "@" in options[1] and "=" not in "".join(options)
        options = [f"slots={options[0]}", *([] if has_queue else options[1:])]
    slots, port = _slots_and_port(options if count is None else [f"slots={count}", *options])
    address = _ipv6(pattern)
    for host in [address] if address else _expand(pattern):
        if host.startswith("-") or "@-" in host:
            raise ValueError("a host's name cannot start with '-', as ssh would take it for an option")
        if not address and not re.fullmatch(r"(?:\w[\w.-]*@)?\w[\w.-]*", host, re.ASCII):
            raise ValueError(f"{host[:60]!r} is no host's name: {_FORMS}")
        yield ListedHost(host, slots or 1, port, is_bare=slots is None)


def _split_count(word: str) -> tuple[str, str | None]:
    """An IPv6 address keeps all its colons, and so needs brackets before a count."""
    pattern, colon, count = word.rpartition(":")
    if not colon or _ipv6(word):
        return word, None
    if ":" in pattern and not (pattern.startswith("[") and _ipv6(pattern)):
        raise ValueError(f"{_FORMS}, and an IPv6 address with a count as [::1]:2")
    return pattern, count


def _ipv6(word: str) -> str | None:
    """The usual spelling of the IPv6 address `word`, if it is one."""
    if match := re.fullmatch(r"\[([\w:.%-]+)\]|([\w:.%-]+)", word, re.ASCII):
        with suppress(ValueError):
            return str(IPv6Address(match[1] or match[2]))
    return None


def _slots_and_port(options: list[str]) -> tuple[int | None, int | None]:
    """Open MPI's `max_slots` is also taken, and stands for `slots` where that is missing."""
    numbers: dict[str, int] = {}
    for option in options:
        name, _, value = option.partition("=")
        name = name.lower().replace("-", "_")
        if name not in ("slots", "max_slots", "port"):
            raise ValueError(f"{option[:60]!r} is not understood: {_FORMS}")
        what = "the port" if name == "port" else "the number of slots"
        if name in numbers:
            raise ValueError(f"{what} is given twice")
        if not re.fullmatch(r"0*[1-9][0-9]*", value):
            raise ValueError(f"{what} must be a whole number, 1 or more")
        if name == "port" and (len(value) > 5 or int(value) > 65535):
            raise ValueError("a port is at most 65535")
        if len(value) > 18:
            raise ValueError(_TOO_MANY)
        numbers[name] = int(value)
    slots = numbers.get("slots", numbers.get("max_slots"))
    if slots and slots > numbers.get("max_slots", slots):
        raise ValueError("slots is more than max_slots")
    return slots, numbers.get("port")


def _expand(pattern: str) -> list[str]:
    """The names of `w[1-4].lab`, `w[01-12]`, `w[1,5-7]` or `rack[1-2]w[1-8]`, counted before they are made."""
    names = [""]
    for index, part in enumerate(re.split(r"\[([^][]*)\]", pattern)):
        endings = _numbers(part) if index % 2 else [part]
        if len(names) * len(endings) > MAX_RANKS:
            raise ValueError(_TOO_MANY)
        if len(names[-1]) + len(endings[-1]) > _LONGEST_NAME:
            raise ValueError(f"a host's name has at most {_LONGEST_NAME} characters")
        names = [name + ending for name in names for ending in endings]
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,30})(?:-([0-9]{1,30}))?", item)
        if not match or (first := int(match[1])) > (last := int(match[2] or first)):
            raise ValueError("a range counts upwards, as in w[1-4], w[01-12] or w[1,5-7]")
        if len(numbers) + last - first >= MAX_RANKS:
            raise ValueError(_TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers
