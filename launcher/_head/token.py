"""The secret that the launchers of one job share."""

import os
import tempfile
from contextlib import suppress

from collectives._control.addresses import is_loopback

from .._cli.options import Options
from .._errors import USAGE, LaunchError

_SHORTEST = 16
_RECIPE = (
    "Make one, and give every node the same:\n"
    """  export COLLECTIVES_TOKEN=$(python -c "import secrets; print(secrets.token_hex())")"""
)


def find_token(options: Options) -> str:
    if token := os.environ.get("COLLECTIVES_TOKEN"):
        if len(token) < _SHORTEST:
            raise LaunchError(f"COLLECTIVES_TOKEN needs {_SHORTEST} characters or more. {_RECIPE}", USAGE)
        return token
    if options.master_addr and not is_loopback(options.master_addr[0]):
        raise LaunchError(f"nodes on several hosts need a shared secret in COLLECTIVES_TOKEN. {_RECIPE}", USAGE)
    path = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "collectives", "token")
    try:
        return _token_from(path)
    except (OSError, ValueError) as error:
        raise LaunchError(f"COLLECTIVES_TOKEN is unset, and {path} cannot stand in: {error}. {_RECIPE}") from None


def _token_from(path: str) -> str:
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path)) as draft, suppress(FileExistsError):
            draft.write(os.urandom(32).hex())
            draft.flush()
            os.link(draft.name, path)  # of nodes that start together, one wins, and none sees half a file
    with open(path, encoding="utf-8") as file:
        status, token = os.fstat(file.fileno()), file.read(1024)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ValueError("other users have access to it")
    if len(token) < _SHORTEST:
        raise ValueError("it is too short")
    return token
