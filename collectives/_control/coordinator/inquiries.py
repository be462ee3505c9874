"""Turns what single ranks saw into one account of what happened to their group.

A book is opened when a rank first mentions its group, and is thrown away once every member has closed the group or is
gone. An inquiry asks the members for their ledgers, and never waits longer than `PATIENCE` for them.
"""

from ..protocol.messages import Explained, FailGroup, Report, Shrink, Shrunk
from ..protocol.records import Cause, Failure, Ledger
from . import reports
from .group_records import Book
from .roster import Roster

PATIENCE = 0.7
_MAX_UNUSED_BOOKS = 4096


class Inquiries:
    def __init__(self, roster: Roster, min_ranks: int, supervised: bool) -> None:
        self.books: dict[int, Book] = {}
        self._roster, self._min_ranks, self._supervised = roster, min_ranks, supervised
        self._due: dict[int, Book] = {}  # with news, or with an inquiry that is going on
        self._unused: dict[int, None] = {}  # groups that some members closed without a call, and others may never make
        self._shrink_limits: dict[tuple[int, Shrink], float] = {}  # deadlines by rank and call
        self._unnoticed: list[Report] = []
        self._unfinished: list[Report] = []  # members that ended after different numbers of collectives

    def book(self, group: int, members: tuple[int, ...]) -> Book:
        if group not in self.books:
            self.books[group] = Book(group, members)
        self._unused.pop(group, None)
        return self._due.setdefault(group, self.books[group])

    def enter(self, rank: int, ledger: Ledger, closed: bool = False) -> None:
        book = self.book(ledger.group, ledger.members)
        book.enter(rank, ledger)
        if closed:
            book.closed.add(rank)

    def failed(self, rank: int, ticket: int, failure: Failure, now: float) -> None:
        book = self.book(failure.group, failure.members)
        book.noticed = True
        book.failures.setdefault(rank, failure)
        if failure.cause is not Cause.LOCAL:
            book.questions[rank, ticket] = failure, now + PATIENCE

    def deadlocked(self, rank: int, group: int, members: tuple[int, ...], report: Report) -> None:
        book = self.books.setdefault(group, Book(group, members))
        book.deadlock, book.noticed = report, True
        book.shrinking.pop(rank, None)
        self._roster.send([rank], FailGroup(group, report))

    def shrink(self, rank: int, call: Shrink, now: float) -> None:
        self.book(call.group, call.members).shrinking[rank] = call.ticket
        if call.patience is not None:
            self._shrink_limits[rank, call] = now + call.patience

    def raised(self, group: int) -> None:
        if group in self.books:
            self.books[group].noticed = True

    def went(self, rank: int) -> None:
        self._due.update({group: book for group, book in self.books.items() if rank in book.members})

    def busy_with(self, group: int) -> bool:
        return group in self._due

    def awaited_in_shrink(self, rank: int, group: int) -> tuple[int, ...]:
        book = self.books.get(group)
        return self._undecided(book) if book and rank in book.shrinking else ()

    def unnoticed(self) -> list[Report]:
        """Mismatches that no rank raised. After a rank has failed, the others may well stop at different points."""
        return self._unnoticed + ([] if any(member.failed for member in self._roster) else self._unfinished)

    def deadline(self) -> float | None:
        times = [min((t for _, t in book.questions.values()), default=book.deadline) for book in self._due.values()]
        return min([*times, *self._shrink_limits.values()], default=None)

    def advance(self, now: float) -> None:
        for group, book in list(self._due.items()):
            self._shrink(book)
            if self._inquire(book, now):
                del self._due[group]
                self._settle(book)
        self._time_out_shrinks(now)

    def _time_out_shrinks(self, now: float) -> None:
        """Their limits are kept here, so that no rank gives up on a group that the others are given."""
        for (rank, call), deadline in list(self._shrink_limits.items()):
            book = self.books.get(call.group)
            if not book or book.shrinking.get(rank) != call.ticket:
                del self._shrink_limits[rank, call]
            elif now >= deadline:
                self._explain(rank, call.ticket, reports.slow_to_shrink(rank, call, self._undecided(book)))
                del self._shrink_limits[rank, call], book.shrinking[rank]

    def _undecided(self, book: Book) -> tuple[int, ...]:
        return tuple(r for r in book.members if not (r in book.shrinking or r in book.closed or self._roster[r].gone))

    def _shrink(self, book: Book) -> None:
        if not book.shrinking or self._undecided(book):
            return
        members = tuple(rank for rank in book.members if rank in book.shrinking and not self._roster[rank].gone)
        tickets, book.shrinking = book.shrinking, {}
        failed = [member for member in self._roster if member.gone and member.failed]
        if failed and len(self._roster) - len(failed) < self._min_ranks:
            # The launcher is ending the job. Ranks that went on meanwhile could spoil what a restart needs.
            for rank in members:
                self._explain(rank, tickets[rank], reports.too_few(book.group, failed, self._min_ranks))
            return
        group = self._roster.new_group()
        for rank in members:
            self._roster[rank].culprit = -1  # it has recovered, so its next failure is its own
            self._roster.send([rank], Shrunk(tickets[rank], group, members))

    def _explain(self, rank: int, ticket: int, report: Report) -> None:
        self._roster[rank].culprit = report.culprit
        self._roster.send([rank], Explained(ticket, report))

    def _inquire(self, book: Book, now: float) -> bool:
        """Answer what can be answered, and say whether that was all."""
        if not book.questions and book.difference is None:
            return True
        if not book.query:
            book.query, book.deadline = self._roster.query(book.members, [book.group]), now + PATIENCE
        complete = now >= book.deadline or all(self._has_testified(book, rank) for rank in book.members)
        for (rank, ticket), (failure, deadline) in list(book.questions.items()):
            if now >= deadline or book.deadlock or (complete and self._is_understood(book, rank, failure)):
                self._explain(rank, ticket, self._report(book, rank, failure))
                del book.questions[rank, ticket]
        if complete and book.difference is not None:
            self._fail_those_past(book, book.difference)
        return not book.questions and (complete or book.difference is None)

    def _has_testified(self, book: Book, rank: int) -> bool:
        member = self._roster[rank]
        if member.gone or rank in book.closed or rank in book.failures:
            return True
        # The report on a mismatch is better for knowing every rank's side.
        return member.answered(book.query) and book.calls_of(rank) >= (book.difference or 0)

    def _is_understood(self, book: Book, rank: int, failure: Failure) -> bool:
        if book.difference is not None:
            return True
        _, origin = book.origin(rank, failure)
        if origin.cause in (Cause.LOST, Cause.ABANDONED) and origin.peer >= 0:
            peer = self._roster[origin.peer]
            if peer.gone:  # a goodbye does not say whether it succeeded, but its exit status soon will
                return peer.failed or peer.returncode is not None or not self._supervised
            return origin.cause is Cause.ABANDONED and (peer.rank in book.closed or peer.rank in book.shrinking)
        return origin.cause is not Cause.MISMATCH

    def _report(self, book: Book, rank: int, failure: Failure) -> Report:
        if book.deadlock:
            return book.deadlock
        if book.difference is not None:
            return reports.mismatch(book, book.difference, self._roster)
        return reports.failure(book, *book.origin(rank, failure), self._roster)

    def _fail_those_past(self, book: Book, number: int) -> None:
        """No frame may ever show them the mismatch. Ranks that are still in earlier calls finish those first."""
        ranks = [
            rank
            for rank in sorted(book.ledgers.keys() - book.told - book.closed - book.failures.keys())
            if book.calls_of(rank) >= number
            and not any(wait.group == book.group and 0 < wait.number < number for wait in self._roster[rank].waits)
        ]
        if ranks:
            book.told.update(ranks)
            report = book.deadlock or reports.mismatch(book, number, self._roster)
            self._roster.send(ranks, FailGroup(book.group, report))

    def _settle(self, book: Book) -> None:
        """Once every member is done with the group, compare where they ended, and forget it."""
        roster = self._roster
        if not all(rank in book.closed or roster[rank].gone for rank in book.members):
            if book.closed and not book.shrinking and not any(map(book.calls_of, book.ledgers)):
                self._set_aside(book)
            return
        del self.books[book.group]
        self._unused.pop(book.group, None)
        if book.noticed:
            return
        if book.difference is not None:
            self._unnoticed.append(reports.mismatch(book, book.difference, roster))
        elif book.closed >= book.ledgers.keys() and not any(ledger.failed for ledger in book.ledgers.values()):
            # A rank that said goodbye and sent no ledger never made the group.
            counts = {book.calls_of(rank) for rank in book.members if rank in book.closed or roster[rank].left}
            if len(counts) > 1:
                self._unfinished.append(reports.mismatch(book, min(counts) + 1, roster))

    def _set_aside(self, book: Book) -> None:
        self._unused[book.group] = None
        if len(self._unused) > _MAX_UNUSED_BOOKS:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            if oldest not in self._due:
                del self.books[oldest]
