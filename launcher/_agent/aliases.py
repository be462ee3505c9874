"""The variables that `--as` adds: those that load the import hooks, and those of the other library's launcher."""

import os
import sys
from collections.abc import Mapping, Sequence

from collectives._aliases import STARTUP_FOLDER
from collectives._control.aliases import VARIABLE
from collectives._control.job import WORKER

_COMMANDS_FOLDER = os.path.join(os.path.dirname(__file__), "bin")
# Of an mpiexec or srun that started this launcher. Libraries would read them in place of ours.
_OUTER_MPI = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_")


def with_aliases(variables: Mapping[str, str], aliases: Sequence[str]) -> dict[str, str]:
    """The variables that all ranks of a host share."""
    changed = dict(variables)
    if aliases:
        changed[VARIABLE] = " ".join(aliases)
        changed["PYTHONPATH"] = _first_on(changed.get("PYTHONPATH", ""), STARTUP_FOLDER)
    if "mpi4py" in aliases:
        changed = {name: value for name, value in changed.items() if not name.startswith(_OUTER_MPI)}
        changed["PATH"] = _first_on(changed.get("PATH", os.defpath), _COMMANDS_FOLDER)
        changed["_COLLECTIVES_PYTHON"] = sys.executable
    return changed


def place_variables(aliases: Sequence[str], place: Mapping[str, object], role: str, workers: int) -> dict[str, object]:
    """A rank's `place`, which is in torchrun's variables, in those of MPICH's mpiexec and of msrun."""
    rank, size, local_rank = place["RANK"], place["WORLD_SIZE"], place["LOCAL_RANK"]
    variables: dict[str, object] = {}
    if "mpi4py" in aliases:
        variables |= {"PMI_RANK": rank, "PMI_SIZE": size}
        variables |= {"MPI_LOCALRANKID": local_rank, "MPI_LOCALNRANKS": place["LOCAL_WORLD_SIZE"]}
    if "mindspore" in aliases:
        variables |= {"RANK_ID": rank, "RANK_SIZE": size, "DEVICE_ID": local_rank}
        variables |= {"MS_ROLE": role or WORKER, "MS_NODE_ID": rank, "MS_WORKER_NUM": workers}
    return variables


def _first_on(path: str, folder: str) -> str:
    others = path.split(os.pathsep) if path else []
    return os.pathsep.join([folder, *(other for other in others if other != folder)])
