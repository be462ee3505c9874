"""The table of plans that a new collective brings along."""

import pytest

from collectives._core.entry.routes import Content, Planner
from collectives._engine.framing import Framing
from collectives._schedules import choice
from collectives._schedules.steps import Layout


@pytest.mark.parametrize("limits", [(8, 64, 512, choice.ANY_SIZE), (8, 64)], ids=["too long", "no last row"])
def test_a_table_whose_end_the_native_entry_would_run_past_is_refused(monkeypatch, limits):
    monkeypatch.setattr(choice, "for_arrays", lambda *_: [choice.Choice(up_to, [[]]) for up_to in limits])
    planner = Planner(Layout(0, (0,)), Framing(False, False))
    with pytest.raises(ValueError, match="at most 3 rows, and end with ANY_SIZE"):
        planner.route("new", "new", Content.ARRAYS, False, 0)
