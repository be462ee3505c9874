"""Matches a group's messages with its receives. Both wait in queues by source, so neither walks past other traffic."""

import heapq
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable

from ..interface import LARGEST_TAG, WILDCARD, EngineFailure
from .operations import Receiving
from .wire import Frame


class Matching:
    def __init__(self, send_receipt: Callable[[Frame], None]) -> None:
        self._send_receipt = send_receipt
        self._order = itertools.count()
        # By source, then by order. A message is also under WILDCARD, and a receive only under its own source.
        self._messages: defaultdict[int, OrderedDict[int, Frame]] = defaultdict(OrderedDict)
        self._receives: defaultdict[int, OrderedDict[int, Receiving]] = defaultdict(OrderedDict)

    def deliver(self, message: Frame) -> None:
        while receive := self._first_receive_for(message):
            self.unpost(receive)
            if self._consume(receive, message):
                return
        order = next(self._order)
        self._messages[WILDCARD][order] = self._messages[message.source][order] = message

    def post(self, receive: Receiving) -> None:
        waiting = self._messages[receive.source].items()
        order, message = next((item for item in waiting if _takes(receive, item[1])), (0, None))
        if message is None:
            receive.order = next(self._order)
            self._receives[receive.source][receive.order] = receive
        elif self._consume(receive, message):
            del self._messages[WILDCARD][order], self._messages[message.source][order]

    def unpost(self, receive: Receiving) -> None:
        self._receives[receive.source].pop(receive.order, None)

    def has_wildcards(self) -> bool:
        return bool(self._receives[WILDCARD])

    def named_sources(self) -> list[int]:
        return [source for source, receives in self._receives.items() if receives and source != WILDCARD]

    def fail_receives(self, failure: EngineFailure, source: int) -> None:
        for receive in self._receives.pop(source, {}).values():
            receive.end(failure)

    def clear(self, failure: EngineFailure) -> None:
        for source in list(self._receives):
            self.fail_receives(failure, source)
        self._messages.clear()

    def _first_receive_for(self, message: Frame) -> Receiving | None:
        posted = heapq.merge(self._receives[message.source].items(), self._receives[WILDCARD].items())
        return next((receive for _, receive in posted if _takes(receive, message)), None)

    def _consume(self, receive: Receiving, message: Frame) -> bool:
        consumed = receive.take(message)
        if consumed and message.number:
            self._send_receipt(message)
        return consumed


def _takes(receive: Receiving, message: Frame) -> bool:
    return receive.tag == message.check or (receive.tag == WILDCARD and message.check <= LARGEST_TAG)
