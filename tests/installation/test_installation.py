"""The package as users get it: installed outside the checkout, into an environment of its own."""

import shutil
import subprocess
import sys
import venv

import pytest

from tests.jobs import ROOT, environment

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def run(*command, cwd, **variables):
    env = environment(PYTHONPATH=None, **variables)
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture
def source(tmp_path):
    """A repository of the files that the checkout tracks, as they are now, and with nothing built."""
    source = tmp_path / "source"
    for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All", cwd=source)
    return source


@pytest.fixture
def gather_after_installing(tmp_path):
    def gather(requirement, **variables):
        venv.create(tmp_path / "env", with_pip=True)
        install = (tmp_path / "env/bin/pip", "install", "--no-cache-dir", "--no-compile")
        run(*install, requirement, cwd=tmp_path, **variables)
        shutil.rmtree(tmp_path / "source")
        example = shutil.copy(ROOT / "docs/examples/gather.py", tmp_path)
        job = run(tmp_path / "env/bin/collectives", "run", "-n", 4, example, cwd=tmp_path)
        assert "[4. 4. 4.]]" in job.stdout
        return job

    return gather


def test_from_a_wheel_built_from_the_sdist(source, tmp_path, gather_after_installing):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    job = gather_after_installing(wheel)
    assert ("transport: auto" in job.stdout, job.stderr) == (True, "")
    for name in "py.typed", "_core/calls/arrays.pyi":
        assert list(tmp_path.glob(f"env/lib/*/site-packages/collectives/{name}"))


def test_from_a_git_url(source, gather_after_installing):
    job = gather_after_installing(f"git+{source.as_uri()}")
    assert ("transport: auto" in job.stdout, job.stderr) == (True, "")


def test_without_a_compiler_jobs_use_zmq_with_one_notice(source, tmp_path, gather_after_installing):
    job = gather_after_installing(source, CC=tmp_path / "no-compiler")
    assert "transport: zmq" in job.stdout
    (notice,) = job.stderr.splitlines()
    assert "zmq" in notice and "compiler" in notice
