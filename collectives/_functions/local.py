"""`collectives.run`: a job on this host, started by the launcher."""

import codecs
import json
import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .._control import errors
from .calls import check_size, pack_call
from .outcomes import Raised, Returned, cause_among

_Value = TypeVar("_Value")
_HOME = str(Path(__file__).parents[2])


def run(fn: Callable[..., _Value], n: int, *args: Any, **kwargs: Any) -> list[_Value]:
    """Start a job on this host, and call `fn(world, *args, **kwargs)` on each of its ranks.

    If the job fails, this raises the exception of the rank that caused it, with that rank's traceback as its cause.

    Args:
        fn: The function. It is pickled with cloudpickle, so it may be a lambda or a closure.
        n: The number of ranks.
        args: Further arguments of `fn`.
        kwargs: Keyword arguments of `fn`.

    Returns:
        What `fn` returned on each rank, in rank order.

    In a script or a notebook:
        >>> collectives.run(lambda world, x: world.rank * x, 2, 10)
        [0, 10]
    """
    return run_packed(pack_call(fn, args, kwargs), check_size(n))


def run_packed(call: bytes, size: int, options: Sequence[str] = ()) -> list[Any]:
    """`options` are the launcher's."""
    with tempfile.TemporaryDirectory(prefix="collectives-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((sys.path, sys.argv, call)))
        status = _launch(folder, ["-n", str(size), *options])
        paths = [folder / str(rank) for rank in range(size)]
        outcomes = [pickle.loads(path.read_bytes()) if path.exists() else None for path in paths]
        if status == 0 and all(isinstance(outcome, Returned) for outcome in outcomes):
            return [outcome.value() for outcome in outcomes if outcome]
        if not (folder / "verdict").exists():
            raise RuntimeError(f"the launcher ended with status {status} before the job did; see its output")
        raise _error_of(outcomes, **json.loads((folder / "verdict").read_text()))


def _launch(folder: Path, options: list[str]) -> int:
    program = [sys.executable, "-P", "-m", f"{__package__}.rank", str(folder)]
    variables = {
        # Our own folder comes first, since the user may have a launcher.py too.
        "PYTHONPATH": os.pathsep.join(filter(None, [_HOME, os.environ.get("PYTHONPATH")])),
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "COLLECTIVES_CALLER": f"{os.getpid()}:{folder / 'verdict'}",
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "launcher", "run", *options, *program],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # so that an interrupt reaches it once, through us, however it was sent
    ) as launcher:
        try:
            _relay_output(launcher)
        except KeyboardInterrupt:
            launcher.send_signal(signal.SIGINT)
            _relay_output(launcher)
            raise
        finally:
            launcher.kill()  # its ranks end with it
            launcher.wait()
    return launcher.returncode


def _relay_output(launcher: "subprocess.Popen[bytes]") -> None:
    """Until the launcher ends. A notebook shows only what passes through `sys.stdout` and `sys.stderr`."""
    with selectors.DefaultSelector() as selector:
        for pipe, stream in (launcher.stdout, sys.stdout), (launcher.stderr, sys.stderr):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, (stream, codecs.getincrementaldecoder("utf-8")("replace")))
        while selector.get_map():
            for key, _ in selector.select():
                (stream, decoder), data = key.data, os.read(key.fd, 1 << 16)
                if (text := decoder.decode(data, final=not data)) and stream:
                    stream.write(text)
                    stream.flush()
                if not data:
                    selector.unregister(key.fileobj)
    launcher.wait()


def _error_of(outcomes: list[Returned | Raised | None], text: str, cause: int | None) -> BaseException:
    """`text` and `cause` are the launcher's verdict."""
    text, failure = text.removeprefix("collectives: "), cause_among(outcomes)
    if cause is not None and outcomes[cause] is None and not (failure and failure.lost_a_peer):
        return errors.PeerLostError(text, [cause])
    if failure:
        return failure.error()
    name, _, report = text.partition(": ")
    kind: type[errors.JobError] | None = getattr(errors, name, None) if name.endswith("Error") else None
    if kind:  # no rank raised it
        return kind(report, range(len(outcomes)))
    silent = [rank for rank, outcome in enumerate(outcomes) if outcome is None]
    text = text or f"rank {silent[0]} exited before its function had returned."
    return errors.PeerLostError(text, silent if cause is None else [cause])
