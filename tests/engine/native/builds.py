"""Builds the native engine in other ways than the installer does, in copies of the project."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib

import numpy as np

from tests.jobs import ROOT, environment

NATIVE = "collectives/_engine/native"
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FLAGS = [flag for flag in _PROJECT["tool"]["setuptools"]["ext-modules"][0]["extra-compile-args"] if flag != "-flto"]


def run(*command, timeout=300, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done


def sources(root=ROOT):
    return sorted((root / NATIVE).rglob("*.c"))


def compile_extension(compiler, target, *flags, root=ROOT):
    headers = ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]
    run(compiler, *FLAGS, *flags, *headers, "-shared", "-fPIC", *sources(root), "-o", target)


def copy_project(folder):
    drafts = shutil.ignore_patterns("*.pyc.*")  # bytecode that another test is writing, and will rename
    for name in ("collectives", "launcher", "tests", "docs"):
        shutil.copytree(ROOT / name, folder / name, ignore=drafts)
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def rebuild(root, *flags):
    target = root / f"collectives/_engine/_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    compile_extension("gcc", target, *flags, root=root)


def pytest_in(root, *arguments, timeout, **variables):
    """Run a copy's own tests on its own code."""
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *arguments]
    env = environment(PYTHONPATH=root, **variables)
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=timeout)
