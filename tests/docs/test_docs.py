"""The programs in the manual run, and its links and reference are complete."""

import inspect
import re

import pytest

import collectives
from tests.jobs import ROOT, launch, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
# A block runs on 4 ranks, unless a comment before it says otherwise: `fragment`, `run: OPTIONS` or `fails: OPTIONS`.
BLOCK = re.compile(r"(?:<!-- (fragment|run|fails):? ?(.*?) -->\n+)?```python\n((?s:.*?))```")
# The plain blocks of these pages leave the world as they found it, so one job runs them all.
SHARING_A_JOB = ("README", "guide", "everyday", "timeline", "extending")


def programs():
    shared = []
    for page in PAGES:
        if page.stem == "tutorial":  # see test_tutorial.py
            continue
        for number, (kind, options, source) in enumerate(BLOCK.findall(page.read_text()), 1):
            name = f"{page.stem}-{number}"
            if not kind and page.stem in SHARING_A_JOB:
                shared.append(f"exec(compile({source!r}, {name!r}, 'exec'), {{}})")
            elif kind != "fragment":
                yield pytest.param(source, (options or "-n 4").split(), kind == "fails", id=name)
    yield pytest.param("\n".join(shared), ["-n", "4"], False, id="shared")


@pytest.mark.parametrize(("source", "options", "fails"), list(programs()))
def test_a_program_in_the_manual_runs(program, tmp_path, source, options, fails):
    job = launch(*options, program(source), cwd=tmp_path)
    assert (job.returncode != 0) == fails, job.stderr
    assert not fails or re.search(r"(Mismatch|Deadlock|PeerLost|JobTimeout)Error", job.stderr), job.stderr


def test_the_readme_shows_the_report_of_its_mistake(program, tmp_path):
    readme = PAGES[0].read_text()
    source, report = BLOCK.search(readme)[3], re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    program(source.replace("np.ones(3)", "np.ones(2 if world.rank == 2 else 3)"), "hello.py")
    assert launch("-n", 4, "hello.py", cwd=tmp_path).stderr == report


@pytest.mark.cluster
def test_the_digits_example_learns():
    output = succeed("-n", 4, ROOT / "docs/examples/digits.py").stdout
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) >= 95
    assert "identical weights: True" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_call_flag_and_variable_is_in_the_manual():
    calls = [name for name, _ in inspect.getmembers(collectives.Group) if not name.startswith("_")]
    flags = [flag for flag in re.findall(r"--[a-z][a-z-]+\b(?!_)", launch("--help").stdout) if flag != "--help"]
    source = "\n".join(
        path.read_text() for folder in ("collectives", "launcher") for path in (ROOT / folder).rglob("*.py")
    )
    variables = re.findall(r"\bCOLLECTIVES_[A-Z_]+", source)
    assert sorted({name for name in [*calls, *flags, *variables] if name not in MANUAL}) == []
