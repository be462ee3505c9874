"""The program that each rank of `collectives.run` is. Its one argument is the folder that it shares with the caller."""

import os
import pickle
import sys
import threading
from pathlib import Path

_EXIT_SECONDS = 2.0


def main(folder: Path) -> None:
    sys.path[:], sys.argv[:], call = pickle.loads((folder / "call").read_bytes())
    from .outcomes import Raised, perform

    rank, process = int(os.environ["RANK"]), os.getpid()
    outcome = perform(call, rank)
    if os.getpid() == process:  # not a child that the function forked
        (folder / f"{rank}.part").write_bytes(pickle.dumps(outcome))
        (folder / f"{rank}.part").rename(folder / str(rank))
    if isinstance(outcome, Raised):
        # End as a program that failed, so that the job stops, but leave it to the caller to show why.
        sys.excepthook = lambda *error: None
        # Python would wait for the function's threads, for ever, and the caller would never hear of the failure.
        last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        raise RuntimeError(outcome.summary)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
