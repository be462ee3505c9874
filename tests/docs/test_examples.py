import pytest

from tests.jobs import ROOT, succeed


@pytest.mark.cluster
def test_the_heat_solver_gives_the_same_on_any_grid():
    lines = [succeed("-n", size, ROOT / "docs/examples/heat.py").stdout for size in (1, 6)]
    assert "(1, 1) ranks gives the bits of one process" in lines[0]
    assert lines[1] == lines[0].replace("(1, 1)", "(2, 3)")
