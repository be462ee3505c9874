"""Which cores this process may run on, and how many of them it can keep busy."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Those that we may run on, or fewer under a cgroup's CPU quota, such as that of `docker run --cpus`."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, cpu_quotas())])


def physical_cores(allowed: Iterable[int], root: Path = Path("/")) -> list[list[int]]:
    """The `allowed` hardware threads, grouped by the core that they share."""
    cores: dict[object, list[int]] = {}
    for thread in sorted(allowed):
        try:
            core: object = (root / f"sys/devices/system/cpu/cpu{thread}/topology/thread_siblings_list").read_text()
        except OSError:
            core = thread
        cores.setdefault(core, []).append(thread)
    return list(cores.values())


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The quota, in cores, of our cgroup and of each one above it that has one."""
    for folder in _cgroup_folders(root):
        # Version 2 has one file and version 1 has two. Without a quota, they say "max" and -1.
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield quota / period


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """A container may see its own cgroup at the top of the mount, whatever its path is. That is among these."""
    with suppress(OSError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))
