"""A job that stays, and runs one function after another on all its ranks: starting a job costs more than most tests.

Orders and answers travel on a socket of their own, so that they do not depend on the library under test.
"""

import importlib
import os
import sys
import tempfile
import traceback
from contextlib import ExitStack
from multiprocessing.connection import Client, Listener, wait

from tests.jobs import started


class Crew:
    def __init__(self, size, transport, seconds=90, **variables):
        self._seconds = seconds
        self._size, self._transport, self._variables = size, transport, variables
        self._ranks, self._stack = [], ExitStack()

    def run(self, function, *arguments, **options):
        """Call `function(group, ...)` on every rank, with a new group of all. After a failure the job starts anew."""
        try:
            if not self._ranks:
                self._start()
            for rank in self._ranks:
                rank.send((function.__module__, function.__name__, arguments, options))
            busy = list(self._ranks)
            while busy:
                ready = wait(busy, self._seconds)
                assert ready, f"{len(busy)} ranks hang\n{self._output()}"
                for rank in ready:
                    busy.remove(rank)
                    failure = self._answer(rank)
                    assert not failure, f"{failure}\n{self._output()}"
        except BaseException:
            self._ranks.clear()
            self._stack.close()
            raise

    def dismiss(self):
        with self._stack:
            if self._ranks:
                for rank in self._ranks:
                    rank.send(None)
                assert self._launcher.wait(self._seconds) == 0, self._output()

    def _start(self):
        enter = self._stack.enter_context
        self._log = enter(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        listener = enter(Listener(family="AF_UNIX", backlog=self._size))
        command = ("-n", self._size, "--transport", self._transport, "-m", __name__, listener.address)
        self._launcher = enter(started(*command, env=self._variables, stdout=self._log, stderr=self._log))
        self._ranks = [enter(listener.accept()) for _ in range(self._size)]

    def _answer(self, rank):
        try:
            return rank.recv()
        except (EOFError, ConnectionError):
            return f"the job ended with status {self._launcher.wait(self._seconds)}"

    def _output(self):
        self._log.seek(0)
        return self._log.read()


def _serve(address):
    with Client(address) as orders:
        import collectives

        if sizes := os.environ.get("RING_BYTES_AND_POOL_BLOCKS"):
            from collectives._engine import framing

            framing.geometry_for = lambda ranks: framing.Geometry(framing.MEMORY_FRAME_BYTES, *map(int, sizes.split()))
        world, loaded = collectives.init(), set()
        while order := orders.recv():
            module, name, arguments, options = order
            group = world.subgroup(range(world.size))
            try:
                function = getattr(importlib.import_module(module), name)
                if module not in loaded:  # a report leaves out a rank that is still importing
                    loaded.add(module)
                    world.barrier()
                function(group, *arguments, **options)
                world.barrier()
                group.close()
                orders.send(None)
            except BaseException:
                orders.send(f"rank {os.environ['RANK']}: {traceback.format_exc()}")


if __name__ == "__main__":
    _serve(sys.argv[1])
