"""Other Pythons and another processor. Their environments come from conda-forge, and stay in `.conda`."""

import fcntl
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.cluster.launchers import PROGRAMS
from tests.engine.native.builds import FLAGS, run, sources
from tests.jobs import ROOT, environment, succeed

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

NEWEST = "3.14"
SHORT_SUITE = [
    *("tests/core/test_bits.py", "tests/core/test_messages.py", "tests/core/test_requests.py"),
    *("tests/launcher/test_terminal.py", "tests/launcher/test_aliases.py", "tests/functions/test_run.py"),
]


def bits(output):
    """Every rank's digest, from a job that ran on the native engine."""
    assert len(re.findall(r"^place .* auto$", output, re.MULTILINE)) == 3, output
    return sorted(re.findall(r"^bits .*", output, re.MULTILINE))


@pytest.fixture(scope="module")
def our_bits():
    return bits(succeed("-n", 3, PROGRAMS / "same_bits.py").stdout)


def make(*arguments, **options):
    """One at a time: two would make the same environments, and build their sdists in one folder."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("make", *arguments, cwd=ROOT, **options)


def install_wheel(version, folder, *packages):
    """Into a new environment, with nothing else on the PATH. Returns its variables."""
    make("wheels", f"PYTHONS={version}", f"DIST={folder}/dist", timeout=900)
    (wheel,), (_sdist,) = folder.glob("dist/*-manylinux_2_28_*.whl"), folder.glob("dist/*.tar.gz")
    run(ROOT / f".conda/{version}/bin/python", "-m", "venv", folder / "env")
    variables = environment(PATH=folder / "env/bin", PYTHONPATH=None)
    run("pip", "install", "-q", "--only-binary=:all:", wheel, *packages, env=variables)
    return variables


def test_a_wheel_for_the_newest_python_needs_no_compiler_and_passes_a_short_suite(tmp_path, our_bits):
    tools = "pytest", "pytest-timeout", "hypothesis", "pexpect", "rich", "ml_dtypes"
    variables = install_wheel(NEWEST, tmp_path, *tools)
    job = run("collectives", "run", "-n", 3, PROGRAMS / "same_bits.py", env=variables, cwd=tmp_path)
    assert (bits(job.stdout), job.stderr) == (our_bits, "")

    for name in ("tests", "docs"):  # without the packages, so that the wheel's are tested
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    variables["PATH"] += os.pathsep + os.defpath
    run("pytest", "-q", "-x", *SHORT_SUITE, env=variables, cwd=tmp_path, timeout=900)


def test_a_free_threaded_python_works_with_its_gil_and_is_refused_without(tmp_path, our_bits):
    variables = install_wheel(f"{NEWEST}t", tmp_path)
    command = "collectives", "run", "-n", "3", PROGRAMS / "same_bits.py"
    assert bits(run(*command, env=variables, cwd=tmp_path).stdout) == our_bits
    refused = subprocess.run(command, env=variables | {"PYTHON_GIL": "0"}, capture_output=True, text=True, timeout=100)
    assert refused.returncode == 1 and "collectives needs the GIL" in refused.stderr


def test_aarch64_gives_the_same_bits(tmp_path, our_bits):
    """qemu checks arithmetic and system calls, but not Arm's weaker order of memory accesses."""
    make(".conda/aarch64")
    prefix, packages = ROOT / ".conda/aarch64", tmp_path / "packages"
    wheels = ["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64", "--python-version=3.12"]
    install = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--target", packages, *wheels]
    run(*install, "numpy", "pyzmq", "cloudpickle", "psutil")
    for name in ("collectives", "launcher"):
        shutil.copytree(ROOT / name, packages / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    headers = ["-I", prefix / "include/python3.12", "-I", packages / "numpy/_core/include"]
    extension = packages / "collectives/_engine/_native.so"
    run("aarch64-linux-gnu-gcc", *FLAGS, *headers, "-shared", "-fPIC", *sources(), "-o", extension)

    # With -0, the script is sys.executable, so the ranks start through it too.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "{prefix}/bin/python3.12" "$@"')
    python.chmod(0o755)
    variables = environment(PYTHONHOME=prefix, PYTHONPATH=packages)
    source = f"import os, runpy; assert os.uname().machine == 'aarch64'; runpy.run_path('{PROGRAMS}/same_bits.py')"
    job = run(python, "-P", "-m", "launcher", "run", "-n", 3, python, "-c", source, env=variables, cwd=tmp_path)
    assert bits(job.stdout) == our_bits
