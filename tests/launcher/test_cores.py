import os

import pytest

from collectives._control.cores import cpu_quotas, physical_cores
from tests.jobs import succeed
from tests.launcher.support import python


@pytest.mark.parametrize(
    ("cgroup", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, [2]),
        ("3:cpuset:/x\n2:cpu:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [0.5]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_are_read_from_both_versions_of_cgroups(tmp_path, cgroup, files, quotas):
    files = {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(cpu_quotas(tmp_path)) == quotas


def test_hardware_threads_are_grouped_by_core_within_the_affinity(tmp_path):
    for thread, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{thread}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings)
    assert physical_cores({0, 2, 3, 7}, tmp_path) == [[0, 2], [3], [7]]


def test_ranks_are_bound_in_turn_within_the_affinity_and_only_on_request():
    def affinities(*flags, **options):
        job = succeed("-n", 3, *flags, *python("print(rank, sorted(os.sched_getaffinity(0)))"), **options)
        return [line.partition(" ")[2] for line in sorted(job.stdout.splitlines())]

    allowed = sorted(os.sched_getaffinity(0))
    assert affinities() == [str(allowed)] * 3
    assert affinities("--bind-to", "core") == [str(core) for core in (physical_cores(allowed) * 3)[:3]]
    last = allowed[-1:]
    assert affinities("--bind-to", "core", preexec_fn=lambda: os.sched_setaffinity(0, last)) == [str(last)] * 3


def test_a_rank_is_told_its_agent():
    assert succeed("-n", 1, *python("assert os.environ['_COLLECTIVES_AGENT_PID'] == str(os.getppid())"))
