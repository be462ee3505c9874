"""The checker can fail: each of these schedules has one flaw."""

import pytest

from collectives._schedules.steps import CARRY, INPUT, OUTPUT, Arrival, Copy, Fold, Recv, Send, Span
from tests.schedules.checker import CHUNK, Broken, folded, run

COUNT = 6 * CHUNK
MINE, RESULT, PARTIAL = Span(INPUT), Span(OUTPUT), Span(CARRY, partial=True)
RIGHT = [folded(2, index) for index in range(COUNT)]


def run_pair(first, second, **options):
    return run(lambda layout: (first, second)[layout.rank], (0, 0), COUNT, **options)


@pytest.mark.parametrize(
    ("complaint", "first", "second"),
    [
        ("without a receive", [[Send(1, Span(INPUT, 0, 1, COUNT))]], [[]]),
        ("for ever", [[Recv(1, RESULT)]], [[]]),
        ("for ever", [[Recv(1, RESULT), Send(1, MINE)]], [[Recv(0, RESULT), Send(0, MINE)]]),
        # This one would work if a channel held any number of frames.
        ("for ever", *([[Send(peer, MINE)], *[[]] * 4, [Recv(peer, RESULT)]] for peer in (1, 0))),
        ("expects", [[Send(1, MINE)]], [[Recv(0, Span(OUTPUT, 0, COUNT - 1, COUNT))]]),
        ("expects", [[Send(1, MINE)]], [[Recv(0, PARTIAL)]]),
        ("never written", [[Send(1, RESULT)]], [[Recv(0, RESULT)]]),
        ("writes to its input", [[Send(1, MINE)]], [[Recv(0, MINE)]]),
        ("offers", [[Copy(RESULT, MINE), Send(1, RESULT, offered=True)]], [[Recv(0, RESULT)]]),
        ("holes", [[Copy(Span(OUTPUT, 1, 2, COUNT), Span(INPUT, 0, 1, COUNT))]], [[]]),
        ("from the right", [[Fold(PARTIAL, [MINE], 1), Fold(RESULT, [MINE, PARTIAL], 2)]], [[]]),
        ("rounded", [[Fold(RESULT, [MINE], 1), Fold(RESULT, [RESULT, MINE], 2)]], [[]]),
    ],
)
def test_a_broken_schedule_is_refused(complaint, first, second):
    with pytest.raises(Broken, match=complaint):
        run_pair(first, second)


def test_only_the_right_fold_gives_the_right_symbols():
    def output(sources, contributors=2):
        return run_pair([[Fold(RESULT, sources, contributors)]], [[Send(0, MINE)]]).outputs[0]

    assert output([MINE, Arrival(1)]) == RIGHT
    assert output([Arrival(1), MINE]) != RIGHT
    assert output([MINE, Arrival(1), MINE]) != RIGHT
    assert output([MINE, Arrival(1)], contributors=3) != RIGHT


def test_a_schedule_that_is_wrong_only_in_place():
    first, second = [[Recv(1, RESULT), Send(1, MINE)]], [[Send(0, MINE), Recv(0, RESULT)]]
    assert run_pair(first, second).outputs != run_pair(first, second, in_place=True).outputs
