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


def programs():
    for page in PAGES:
        for number, (kind, options, source) in enumerate(BLOCK.findall(page.read_text()), 1):
            if kind != "fragment":
                yield pytest.param(source, (options or "-n 4").split(), kind == "fails", id=f"{page.stem}-{number}")


@pytest.mark.parametrize(("source", "options", "fails"), list(programs()))
def test_a_program_in_the_manual_runs(program, tmp_path, source, options, fails):
    job = launch(*options, program(source), cwd=tmp_path)
    assert (job.returncode != 0) == fails, job.stderr
    assert not fails or re.search(r"(Mismatch|Deadlock|PeerLost|JobTimeout)Error", job.stderr), job.stderr


def test_the_readme_shows_what_its_program_prints(program):
    readme = PAGES[0].read_text()
    shown = re.search(r"\$ collectives run -n 4 \S+\n(.*?)```", readme, re.DOTALL)[1]
    assert succeed("-n", 4, program(BLOCK.search(readme)[3])).stdout == shown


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
