"""Python imports this as it starts, under `--as`. That may be any Python, also one that does not have collectives."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec


class _Refusal:
    """The real library would take each rank for a job of its own, and give wrong results in silence."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in os.environ.get("_COLLECTIVES_AS", "").split():
            raise ImportError(f"the job runs `--as {name}`, but {sys.executable} does not have collectives installed")


def _run_next_sitecustomize() -> None:
    """The user's or the system's own, which this file would hide."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    spec = PathFinder.find_spec(__name__, sys.path[folders.index(os.path.dirname(os.path.abspath(__file__))) + 1 :])
    if spec and spec.loader:
        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


if find_spec("collectives") and find_spec("collectives._aliases"):
    from collectives._aliases import install

    install()
else:
    sys.meta_path.insert(0, _Refusal)
_run_next_sitecustomize()
