"""The phrases and tables that reports are made of."""

import os
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby

Row = tuple[str, str]  # a site, which may be empty, and what happens there

_MAX_ROWS = 32


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 2", "ranks 0, 1, 3" and "ranks 0-63, 70"."""
    ordered, parts = sorted(set(ranks)), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 8 else run
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {', '.join(parts)}"


def agree(ranks: Iterable[int], singular: str, plural: str) -> str:
    """The ranks with the form of a verb that suits their number."""
    distinct = set(ranks)
    return f"{name_ranks(distinct)} {singular if len(distinct) == 1 else plural}"


def fate(returncode: int, was: str = "was") -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    if returncode == -signal.SIGBUS:
        return f"{was} killed by SIGBUS (a file that it had mapped may be truncated, or on a full disk)"
    with suppress(ValueError):
        return f"{was} killed by {signal.Signals(-returncode).name}"
    return f"{was} killed by signal {-returncode}"


def aborted(rank: int, status: int, site: str) -> str:
    return f"collectives: rank {rank} called abort({status}) at {short(site)}, which ends the job."


def in_group(group: int, members: tuple[int, ...], which: str = "the") -> str:
    ranks = f"{', '.join(map(str, members[:16]))}{', ...' * (len(members) > 16)}"
    return f" in {which} group of ranks [{ranks}]" if group else ""


def in_groups(members_by_group: Mapping[int, tuple[int, ...]]) -> dict[int, str]:
    """Phrases that tell the groups apart, even those with the same members."""
    phrases: dict[int, str] = {}
    for group, members in members_by_group.items():
        phrase = in_group(group, members) or " in the world" * (len(members_by_group) > 1)
        phrases[group] = in_group(group, members, "another") if phrase in phrases.values() else phrase
    return phrases


def table(rows: Iterable[tuple[int, Row]]) -> list[str]:
    """Aligned lines, in the order given, with one line for all ranks that have the same row."""
    ranks_by_row: dict[Row, list[int]] = {}
    for rank, row in rows:
        ranks_by_row.setdefault(row, []).append(rank)
    cells = [(name_ranks(ranks), short(site), text) for (site, text), ranks in ranks_by_row.items()]
    shown = cells[:_MAX_ROWS]
    who_width = min(max((len(who) for who, _, _ in shown), default=0), 40)
    site_width = max((len(site) for _, site, _ in shown), default=0)
    lines = [f"  {who:{who_width}}  {f'{site:{site_width}}  ' if site else ''}{text}" for who, site, text in shown]
    return lines + [f"  and {len(cells) - len(shown)} more lines"] * (len(cells) > len(shown))


def short(site: str) -> str:
    """Without the working directory."""
    with suppress(OSError):
        return site.removeprefix(os.getcwd() + os.sep) if os.getcwd() != os.sep else site
    return site


def by_value(values: Mapping[int, object]) -> list[list[int]]:
    """The ranks that share each value: the fewest first, and in a tie the lowest rank last."""
    sides: dict[object, list[int]] = {}
    for rank in sorted(values):
        sides.setdefault(values[rank], []).append(rank)
    return sorted(sides.values(), key=lambda side: (len(side), -side[0]))
