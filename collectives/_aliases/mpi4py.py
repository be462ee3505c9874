"""`--as mpi4py`: `mpi4py.MPI` is `collectives.MPI`.

The rest of mpi4py is pure Python on top of `MPI`, and comes from the real package. Where that is not installed, a
package with no more than `rc`, `get_config` and a version takes its place.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any
from zlib import crc32

# The first Python process of a rank sets this variable to "pid/checksum of COLLECTIVES_JOB". Its children inherit it.
_FIRST_PROCESS = "_COLLECTIVES_FIRST_PROCESS"
_FROM_THE_REAL_PACKAGE = ("futures", "util", "run", "bench", "typing", "__main__")


class _Hook:
    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _OurMPI(_Hook):
    """Answers `import mpi4py.MPI`. It comes before all other import hooks."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "mpi4py.MPI" else None  # type: ignore[arg-type]

    def exec_module(self, stand_in: ModuleType) -> None:
        sys.modules[stand_in.__name__] = import_module("collectives.MPI")


class _Settings(SimpleNamespace):
    """`mpi4py.rc`."""

    def __call__(self, **settings: Any) -> None:
        for name, value in settings.items():
            if not hasattr(self, name):
                raise TypeError(f"mpi4py.rc has no setting {name!r}")
            setattr(self, name, value)


class _BarePackage(_Hook):
    """Stands in for mpi4py if that is not installed. It comes after all other import hooks."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, part = name.partition(".")
        if package == "mpi4py" and part in _FROM_THE_REAL_PACKAGE:
            # A ModuleNotFoundError would lose its text in `from mpi4py import futures`.
            raise ImportError(f"{name} comes from the real package: pip install 'collectives-zmq[mpi4py]'")
        return ModuleSpec(name, self, is_package=True) if name == "mpi4py" else None  # type: ignore[arg-type]

    def exec_module(self, package: ModuleType) -> None:
        settings = _Settings(initialize=True, finalize=None, threads=True, thread_level="multiple", errors="exception")
        vars(settings).update(fast_reduce=True, recv_mprobe=True, irecv_bufsz=32768)
        vars(package).update(__version__="4.1.2", __all__=["MPI"], rc=settings, get_config=dict)
        sys.modules["mpi4py.rc"] = settings  # type: ignore[assignment]


def _job_checksum() -> str:
    return str(crc32(os.fsencode(os.environ.get("COLLECTIVES_JOB", ""))))


def started_by_a_rank() -> bool:
    """Whether another Python process stands between the launcher and this one."""
    first, _, checksum = os.environ.get(_FIRST_PROCESS, "").partition("/")
    return checksum == _job_checksum() and first != str(os.getpid())


def install() -> None:
    if not started_by_a_rank():
        os.environ[_FIRST_PROCESS] = f"{os.getpid()}/{_job_checksum()}"
    sys.meta_path.insert(0, _OurMPI())
    sys.meta_path.append(_BarePackage())
