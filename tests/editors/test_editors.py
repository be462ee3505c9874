"""What an editor shows of the core API: its types and its docstrings."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import collectives
from tests.editors.public import PUBLIC
from tests.jobs import ROOT, succeed

HERE = Path(__file__).parent
STUBS = [stub for stub in sorted(ROOT.glob("collectives/_core/calls/*.pyi")) if stub.stem != "types"]


def test_mypy_knows_the_type_of_each_result():
    command = [sys.executable, "-m", "mypy", "--config-file", HERE / "mypy.ini", HERE / "typed_program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_request_takes_the_type_of_its_result_at_run_time():
    assert collectives.Request[np.ndarray].__origin__ is collectives.Request


def signatures(path):
    """Each method's name, positional and keyword-only parameters, and defaults. An overloaded one comes repeatedly."""
    for method in ast.walk(ast.parse(path.read_text())):
        if isinstance(method, ast.FunctionDef):
            given = method.args
            positional, keywords = [each.arg for each in given.args], [each.arg for each in given.kwonlyargs]
            pairs = [*zip(positional[::-1], given.defaults[::-1], strict=False)]
            pairs += zip(keywords, given.kw_defaults, strict=True)
            yield (method.name, *positional, "*", *keywords), {(n, ast.unparse(value)) for n, value in pairs if value}


@pytest.mark.parametrize("stub", STUBS, ids=lambda stub: stub.stem)
def test_a_stub_has_the_parameters_and_defaults_of_its_module(stub):
    declared = {}
    for parameters, defaults in signatures(stub):
        declared.setdefault(parameters, set()).update(defaults)
    assert declared == dict(signatures(stub.with_suffix(".py")))


def test_each_docstring_names_the_arguments_and_the_result():
    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            text, signature = inspect.getdoc(function), inspect.signature(function)
            described = re.findall(r"^    (\w+): ", text, re.MULTILINE)
            assert described == [each for each in signature.parameters if each != "self"], name
            assert "\nReturns:\n" in text or name in ("Group.close", "Group.abort"), name


def test_the_example_in_each_docstring_shows_what_happens():
    succeed("-n", 2, HERE / "run_examples.py")
