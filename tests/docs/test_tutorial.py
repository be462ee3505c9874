"""The tutorial's files are saved, and its commands print what it shows."""

import re
import subprocess
import sys

import pytest

from tests.jobs import ROOT, environment, launch, succeed
from tests.launcher.conftest import fake_ssh  # noqa: F401

PAGE = (ROOT / "docs/tutorial.md").read_text()
# Each command's words, and the output that follows it.
COMMANDS = [(line.split(), output) for line, output in re.findall(r"```console\n\$ (.*)\n((?s:.*?))```", PAGE)]
SLOW = {"hello.py", "test_fit.py", "--trace", "--hosts"}


def without_times(output):
    """The words that do not depend on speed. They are sorted, since a trace's summary is in order of time."""
    return sorted(re.sub(r" +[\d.]+ s\b.*|\d+ passed in .*", "", output).split())


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        pytest.param(words, shown, id=" ".join(words), marks=[pytest.mark.cluster] * bool(SLOW & {*words}))
        for words, shown in COMMANDS
    ],
)
def test_a_command_prints_what_is_shown(words, shown, program, tmp_path, fake_ssh):  # noqa: F811
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        program(source, name)
    if words[0] == "collectives":
        done = launch(*["--ssh", fake_ssh] * ("--hosts" in words), *words[2:], cwd=tmp_path)
    else:
        command = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert (done.returncode != 0) == ("mistake.py" in words), output
    if {"pytest", "--trace"} & {*words}:
        assert without_times(output) == without_times(shown), output
    else:
        assert output == shown


def test_the_pictures_show_what_the_collectives_do(program):
    def parse(cell):
        return None if cell == "None" else [*map(int, cell[1:-1].split())]

    cell = r"(\[.*?\]|None)"
    rows = re.findall(rf"^(\w*) +rank \d +{cell}.*?{cell}", PAGE, re.MULTILINE)
    pictures = {rows[i][0]: [(parse(x), parse(y)) for _, x, y in rows[i : i + 3]] for i in range(0, len(rows), 3)}
    assert len(pictures) == 9
    source = f"""
        import collectives

        world = collectives.init()
        for call, rows in {pictures}.items():
            x, shown = rows[world.rank]
            result = getattr(world, call)(x)
            assert shown == (None if result is None else result.tolist()), call
    """
    succeed("-n", 3, program(source))
