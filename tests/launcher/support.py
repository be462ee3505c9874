"""Small tools for watching a launcher from outside."""

import sys
import textwrap
import time
from contextlib import suppress

import psutil

TOKEN = {"COLLECTIVES_TOKEN": "sixteen letters!"}
_PRELUDE = "import os, signal, sys, time; rank = int(os.environ['RANK'])\n"


def python(source):
    """The words that run `source` on each rank, with os, signal, sys, time and `rank` at hand."""
    return sys.executable, "-c", _PRELUDE + textwrap.dedent(source)


def shell(source):
    return "sh", "-c", source


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def read_lines(stream, count):
    lines = [stream.readline() for _ in range(count)]
    assert all(lines), f"the output ended after {lines}"
    return sorted(line.rstrip("\n") for line in lines)


def family(launcher):
    """Every process below the launcher."""
    return psutil.Process(launcher.pid).children(recursive=True)


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def listening(launcher):
    """The (address, port) of each TCP socket on which the launcher or a process below it listens."""
    found = set()
    for process in [psutil.Process(launcher.pid), *family(launcher)]:
        with suppress(psutil.NoSuchProcess):
            found |= {tuple(each.laddr) for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


def last_line(text):
    return text.splitlines()[-1]


# Each rank has a child, and a daemon that has left its session and its parent. Prints a line once they all run.
WITH_OFFSPRING = shell("sleep 100 & (setsid sleep 100 &); echo up; exec sleep 100")
