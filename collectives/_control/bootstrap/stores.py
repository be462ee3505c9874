"""An exchange over anything that all ranks can put texts in and get them from: a folder, or a store of torch's.

Such a store may still hold what an earlier attempt left there. So rank 0 posts a fresh call, each rank replies to it
under a fresh ticket, and rank 0 answers to the tickets: no stale text can be taken for a new one.
"""

import json
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ..errors import JobTimeoutError
from ..wording import name_ranks

_GRACE = 2.0  # rank 0 times out first, since only it can tell who is missing


class KeyValueStore(Protocol):
    advice: str  # a sentence for when a rank does not show up

    def put(self, key: str, text: str) -> None: ...

    def get(self, key: str) -> str | None:
        """Never waits for the key."""

    def remove(self, key: str) -> None: ...


def exchange_on(
    store: KeyValueStore, rank: int, size: int, text: str, respond: Callable[[Sequence[str]], str], limit: float
) -> str:
    """With its first three arguments bound, an `Exchange`."""
    answer = _lead(store, size, text, respond, limit) if rank == 0 else _follow(store, rank, text, limit)
    if missing := answer.get("missing"):
        raise JobTimeoutError(
            f"{name_ranks(missing)} did not call collectives.init() within {limit:g} s. {store.advice}", missing
        )
    return str(answer["text"])


def _lead(
    store: KeyValueStore, size: int, text: str, respond: Callable[[Sequence[str]], str], limit: float
) -> dict[str, Any]:
    call, texts, tickets = secrets.token_hex(8), {0: text}, []
    missing = list(range(1, size))
    store.put("call", call)
    try:
        for _ in _polls(limit):
            for rank in missing:
                if reply := store.get(f"{call}-{rank}"):
                    ticket, texts[rank] = reply.split(" ", 1)
                    tickets.append(ticket)
                    store.remove(f"{call}-{rank}")
            if not (missing := [rank for rank in missing if rank not in texts]):
                break
    finally:
        store.remove("call")
    answer: dict[str, Any] = {"missing": missing} if missing else {"text": respond([texts[r] for r in range(size)])}
    for ticket in tickets:
        store.put(ticket, json.dumps(answer))
    return answer


def _follow(store: KeyValueStore, rank: int, text: str, limit: float) -> dict[str, Any]:
    ticket, calls = secrets.token_hex(8), []
    try:
        for _ in _polls(limit + _GRACE):
            # Read in this order, so as never to reply to a call that belongs to the next exchange on the store.
            call, answer = store.get("call"), store.get(ticket)
            if answer:
                return dict(json.loads(answer))
            if call and call not in calls:
                calls.append(call)
                store.put(f"{call}-{rank}", f"{ticket} {text}")
    finally:
        for key in (ticket, *(f"{call}-{rank}" for call in calls)):
            store.remove(key)
    if calls:
        raise JobTimeoutError(f"not every rank called collectives.init() within {limit:g} s. {store.advice}")
    return {"missing": [0]}


def _polls(limit: float) -> Iterator[None]:
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < limit:
        time.sleep(min(0.005 + waited / 10, 0.5))
        yield


class FolderStore:
    """Files that only this user can read, whose names start with `job`."""

    def __init__(self, folder: str, job: str) -> None:
        self._folder, self._job = folder, job
        self.advice = (
            f"Ranks meet in {folder}, which every host must share. COLLECTIVES_SHARED_FOLDER names another folder."
        )
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}. {self.advice}") from None

    def put(self, key: str, text: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._folder, prefix=self._job, delete=False) as file:
            file.write(text)
        os.replace(file.name, self._path(key))

    def get(self, key: str) -> str | None:
        # NFS remembers that a file was missing until its folder is opened again.
        os.close(os.open(self._folder, os.O_RDONLY))
        with suppress(FileNotFoundError), open(self._path(key)) as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                raise PermissionError(f"{file.name} belongs to another user. {self.advice}")
            return file.read()
        return None

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path(key))

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, f"{self._job}-{key}")


class TorchStore:
    """Keys in a `torch.distributed.Store`."""

    advice = "Every rank must call it."

    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: str, text: str) -> None:
        self._store.set(f"collectives/{key}", text)

    def get(self, key: str) -> str | None:
        return self._store.get(f"collectives/{key}").decode() or None if self._has(key) else None

    def remove(self, key: str) -> None:
        # Emptied, not deleted: the store's `get` would block on a key that went away after `check`.
        if self._has(key):
            self.put(key, "")

    def _has(self, key: str) -> bool:
        return bool(self._store.check([f"collectives/{key}"]))
