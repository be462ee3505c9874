"""What a trace adds up to: the time at each call site, and which rank the others waited for."""

from collections import Counter, OrderedDict, defaultdict
from typing import NamedTuple

from collectives._control.wording import short

_OPEN_MEETINGS = 4096  # a collective is judged once this many later ones have shown, or at the end
_SHOWN_SITES = 10
_NOTEWORTHY_NS = 10_000_000
_NOTEWORTHY_SHARE = 0.2


class Site(NamedTuple):
    line: str
    name: str


class _Meeting:
    """One collective: who came last and when, and who waited in it."""

    def __init__(self) -> None:
        self.last: tuple[int, int] | None = None
        self.waits: list[tuple[int, Site, int, int]] = []


class Summary:
    def __init__(self) -> None:
        self._calls: Counter[Site] = Counter()
        self._time: Counter[Site] = Counter()
        self._caused: defaultdict[Site, Counter[int]] = defaultdict(Counter)  # the others' waiting, by whom it was for
        self._suffered: Counter[int] = Counter()
        self._meetings: OrderedDict[tuple[int, int], _Meeting] = OrderedDict()  # by group and number

    def count(self, site: Site, nanoseconds: int) -> None:
        self._calls[site] += 1
        self._time[site] += nanoseconds

    def arrive(self, key: tuple[int, int], rank: int, now: int) -> None:
        meeting = self._meeting(key)
        meeting.last = max(meeting.last or (now, rank), (now, rank))

    def await_collective(self, key: tuple[int, int], rank: int, site: Site, began: int, ended: int) -> None:
        self._meeting(key).waits.append((rank, site, began, ended))

    def blame(self, late: int, waiter: int, site: Site, nanoseconds: int) -> None:
        if late != waiter and nanoseconds > 0:
            self._caused[site][late] += nanoseconds
            self._suffered[waiter] += nanoseconds

    def text(self) -> str:
        while self._meetings:
            self._judge_oldest()
        if not self._calls:
            return "No rank made a call."
        slowest, waited = self._slowest()
        rows = [("site", "call", "count", "time", "")]
        for site, spent in self._time.most_common(_SHOWN_SITES):
            lost = self._caused[site][slowest] if waited else 0
            note = f"{_seconds(lost)} of it waiting for rank {slowest}" if lost >= _NOTEWORTHY_SHARE * spent else ""
            rows.append((short(site.line), site.name, f"{self._calls[site]:,}", _seconds(spent), note))
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        lines = ["  {:<{w[0]}}  {:<{w[1]}}  {:>{w[2]}}  {:>{w[3]}}  {}".format(*row, w=widths).rstrip() for row in rows]
        if len(self._time) > _SHOWN_SITES:
            lines.append(f"  and {len(self._time) - _SHOWN_SITES} more sites")
        verdict = f"The others waited most for rank {slowest}: {_seconds(waited)} in all."
        return "\n".join(["Time in calls, summed over the ranks:", *lines, verdict if waited else "No rank stood out."])

    def _slowest(self) -> tuple[int, int]:
        """The rank, and how long others waited for it: 0 if none stands out.

        A rank's own waiting is subtracted, since it may only have passed a delay on.
        """
        caused: Counter[int] = sum(self._caused.values(), Counter())
        rank = max(caused, key=lambda rank: caused[rank] - self._suffered[rank], default=0)
        balance = caused[rank] - self._suffered[rank]
        return rank, caused[rank] if balance >= max(_NOTEWORTHY_NS, _NOTEWORTHY_SHARE * caused[rank]) else 0

    def _meeting(self, key: tuple[int, int]) -> _Meeting:
        if key not in self._meetings:
            if len(self._meetings) >= _OPEN_MEETINGS:
                self._judge_oldest()
            self._meetings[key] = _Meeting()
        return self._meetings[key]

    def _judge_oldest(self) -> None:
        _, meeting = self._meetings.popitem(last=False)
        if meeting.last:
            arrived, late = meeting.last
            for rank, site, began, ended in meeting.waits:
                if arrived <= ended:  # or this rank did not need the last one, as in a broadcast
                    self.blame(late, rank, site, arrived - began)


def _seconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e9:.3f} s"
