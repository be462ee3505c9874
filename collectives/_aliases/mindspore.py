"""`--as mindspore`: `import mindspore` imports this package.

Each module is loaded once, and stands in `sys.modules` under both names.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .. import _SUBMODULES

PACKAGE = "collectives"


class Alias:
    """An import hook, which comes before any real package of the name `root`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.shared: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name == self.root:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        top, _, rest = name.partition(".")
        # `from root.nn import Dense` ends up looking for a module collectives.nn.Dense.
        is_missing = name.rpartition(".")[0] in self.shared and not rest.startswith("_")
        if top == self.root or (is_missing and not PathFinder.find_spec(name, path)):
            raise ModuleNotFoundError(self._not_available(f"{self.root}.{rest}"), name=f"{self.root}.{rest}")
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        for part in _SUBMODULES:
            import_module(f"{PACKAGE}.{part}")
        for name, module in list(sys.modules.items()):
            top, *rest = name.split(".")
            if top == PACKAGE and (not rest or rest[0] in _SUBMODULES):
                self._share(module, ".".join([self.root, *rest]))

    def _share(self, module: ModuleType, alias: str) -> None:
        sys.modules[alias] = module
        self.shared.add(module.__name__)
        fields = vars(module)
        fields.setdefault("__path__", [])  # only in a package does a failed `from` import reach find_spec
        lazy = fields.get("__getattr__")

        def attribute(name: str) -> Any:
            try:
                if lazy:
                    return lazy(name)
            except AttributeError:
                if name == "bfloat16":  # we have it, and the error names the package that it needs
                    raise
            raise AttributeError(self._not_available(f"{alias}.{name}"))

        fields["__getattr__"] = attribute

    def _not_available(self, name: str) -> str:
        return (
            f"{name} is not available: under `--as {self.root}` that name means {PACKAGE}, which does not implement "
            "this part of MindSpore. It has no layers, gradients, optimizers or data loaders; "
            "docs/operators.md lists what it offers."
        )


def install() -> None:
    sys.meta_path.insert(0, Alias("mindspore"))
