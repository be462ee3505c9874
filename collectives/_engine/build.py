"""The build step for the C extension, which pyproject.toml names. Nothing imports this at run time."""

from glob import glob

import numpy as np
from setuptools.command.build_ext import build_ext


class BuildExtension(build_ext):  # type: ignore[misc]
    """Finds the sources and numpy's headers, which pyproject.toml cannot compute."""

    def finalize_options(self) -> None:
        for extension in self.distribution.ext_modules:
            extension.sources = sorted(glob("collectives/_engine/native/**/*.c", recursive=True))
            extension.depends = sorted(glob("collectives/_engine/native/**/*.h", recursive=True))
            extension.include_dirs.append(np.get_include())
        super().finalize_options()
