"""Reads the hosts of a job from a hostfile or from `--hosts`, without looking any of them up.

Both give (host, slots) in order of first mention. Bad input is a ValueError that names its line or entry.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv6Address

from collectives._control.job import MAX_RANKS

_LONGEST_LINE = 65536
_LONGEST_NAME = 255
_FORMS = "write host, host:2 or host slots=2"
_TOO_MANY = f"that makes more than {MAX_RANKS:,} ranks, which is the most that a job can have"


def read_hostfile(path: str) -> list[tuple[str, int]]:
    try:
        # Bytes that are not UTF-8 do no harm in a comment, and are refused anywhere else.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return _add_up(iter(lambda: file.readline(_LONGEST_LINE + 1), ""), path, "line")
    except OSError as error:
        raise ValueError(f"cannot read the hostfile {path}: {error.strerror}") from None


def parse_hosts(text: str) -> list[tuple[str, int]]:
    """The hosts of `a:4,b:4`. A comma within brackets belongs to a range."""
    return _add_up(re.findall(r"(?:\[[^][]*\]|[^,])+", text), "--hosts", "entry")


def first_slots(hosts: list[tuple[str, int]], ranks: int) -> list[tuple[str, int]]:
    total = sum(slots for _, slots in hosts)
    if ranks > total:
        raise ValueError(f"{ranks} ranks were asked for, but the hosts have only {total} slot{'s' * (total > 1)}")
    taken = []
    for host, slots in hosts:
        if ranks > 0:
            taken.append((host, min(slots, ranks)))
        ranks -= slots
    return taken


def _add_up(lines: Iterable[str], source: str, unit: str) -> list[tuple[str, int]]:
    hosts: dict[str, tuple[str, int]] = {}
    total = 0
    for number, line in enumerate(lines, 1):
        try:
            for host, slots in _parse_line(line):
                total += slots
                if total > MAX_RANKS:
                    raise ValueError(_TOO_MANY)
                first_spelling, earlier = hosts.get(host.lower(), (host, 0))
                hosts[host.lower()] = first_spelling, earlier + slots
        except ValueError as error:
            raise ValueError(f"{source}, {unit} {number}: {line.strip()[:60]!r}: {error}") from None
    if not hosts:
        raise ValueError(f"{source} names no host: {_FORMS}")
    return list(hosts.values())


def _parse_line(line: str) -> Iterator[tuple[str, int]]:
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"it is longer than {_LONGEST_LINE:,} characters")
    line = line.partition("#")[0]
    if "\0" in line or "\N{REPLACEMENT CHARACTER}" in line:
        raise ValueError("this is not UTF-8 text")
    words = "=".join(part.strip() for part in line.split("=")).split()
    if not words:
        return
    pattern, count = _split_count(words[0])
    slots = _slots(words[1:] if count is None else [f"slots={count}", *words[1:]])
    address = _ipv6(pattern)
    for host in [address] if address else _expand(pattern):
        if host.startswith("-") or "@-" in host:
            raise ValueError("a host's name cannot start with '-', as ssh would take it for an option")
        if not address and not re.fullmatch(r"(?:\w[\w.-]*@)?\w[\w.-]*", host, re.ASCII):
            raise ValueError(f"{host[:60]!r} is no host's name: {_FORMS}")
        yield host, slots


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


def _slots(options: list[str]) -> int:
    """Open MPI's `max_slots` is also taken, and stands for `slots` where that is missing."""
    counts: dict[str, int] = {}
    for option in options:
        name, _, value = option.partition("=")
        name = name.lower().replace("-", "_")
        if name not in ("slots", "max_slots"):
            raise ValueError(f"{option[:60]!r} is not understood: {_FORMS}")
        if name in counts:
            raise ValueError("the number of slots is given twice")
        if not re.fullmatch(r"0*[1-9][0-9]*", value):
            raise ValueError("the number of slots must be a whole number, 1 or more")
        if len(value) > 18:
            raise ValueError(_TOO_MANY)
        counts[name] = int(value)
    slots = counts.get("slots", counts.get("max_slots", 1))
    if slots > counts.get("max_slots", slots):
        raise ValueError("slots is more than max_slots")
    return slots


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
