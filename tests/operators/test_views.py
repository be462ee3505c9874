"""A write through a view reaches its base, and the other way round, as in MindSpore 2.10."""

import copy
import pickle
import random
import weakref

import numpy as np
import pytest

from collectives import Parameter, Tensor, bfloat16, float32, jit, ops
from tests.operators.cells import Calls, assert_same, call, refused

X = np.arange(6, dtype=np.float32).reshape(2, 3)
VIEWS = [
    (lambda t: t[0], 1, [1]),
    (lambda t: t[:, 1:], 0, [1, 2]),
    (lambda t: t[::-1, ::-2], 0, [3, 5]),
    (lambda t: t[1, 1], ..., [4]),
    (lambda t: t[None], (0, 1), [3, 4, 5]),
    (lambda t: t[True], (0, 1), [3, 4, 5]),
    (lambda t: next(iter(t)), 0, [0]),
    (lambda t: t.T, 0, [0, 3]),
    (lambda t: t.transpose(0, 1), 2, [2, 5]),
    (lambda t: t.reshape(3, 2)[1:].T, 0, [2, 4]),
    (lambda t: t.astype(float32), 0, [0, 1, 2]),
    (lambda t: +t, 0, [0, 1, 2]),
    (lambda t: ops.Split(1, 3)(t)[2], 1, [5]),
    (lambda t: ops.Depend()(t, ()), 0, [0, 1, 2]),
    (lambda t: t.T.reshape(6), 1, []),
    (lambda t: t[[1, 0]], 0, [3, 4, 5]),
    (lambda t: t[X > 2], 0, [3]),
    (lambda t: t[Tensor(1)], 1, [4]),
    (lambda t: t.T[[2]], (0, 1), [5]),
    (lambda t: Tensor(t[0]), 0, []),
]


@pytest.mark.parametrize(("view", "index", "changed"), VIEWS)
def test_a_write_reaches_the_base(mode, view, index, changed):
    def write(t):
        view(t)[index] = 9
        return t

    expected = X.copy()
    expected.flat[changed] = 9
    assert_same(call(lambda x: write(x * 1), X), expected)
    weight = Parameter(X)
    call(write, weight)
    assert_same(weight, expected)


@pytest.mark.parametrize("seed", range(20))
def test_views_of_views_behave_as_numpys(mode, seed):
    def program(x):
        draw, values = random.Random(seed), [x * 1]
        for step in range(25):
            value = draw.choice(values)
            part = slice(draw.randrange(len(value)), None, draw.choice([1, 2, -1]))
            match draw.randrange(4):
                case 0:
                    values.append(value.T)
                case 1:
                    values.append(value[part])
                case 2:
                    values.append(values[0].reshape(draw.choice([2, 3, 4]), -1))
                case 3:
                    value[part] += step
        return values

    x = np.arange(24).reshape(2, 3, 4)
    for result, expected in zip(call(program, x), program(x), strict=True):
        assert_same(result, expected)


def test_views_follow_assign_and_set_data_leaves_them(mode):
    weight = Parameter(X)
    outside = weight[1]

    def step():
        inside = weight[0]
        ops.Assign()(weight, weight * 2)
        return inside * 1, outside * 1

    cell = Calls(step)
    for factor in (2, 4):
        assert [row.tolist() for row in cell()] == (X * factor).tolist()

    def replace():
        inside = weight[0]
        weight.set_data(weight * 0)
        return inside

    assert_same(call(replace), X[0] * 4)
    assert_same(outside, X[1] * 4)
    assert_same(cell()[1], X[1] * 4)


def test_a_compiled_graph_sees_a_write_to_the_base_of_its_constant():
    table = Tensor(X)
    row = table[0]
    function = jit(lambda: row + 0)
    assert_same(function(), X[0])
    table[0][1] = 9
    assert function().tolist() == [0, 9, 2]


def test_a_graph_refuses_a_write_that_it_cannot_pass_on():
    table, i = Tensor(X), Tensor(0)
    row = table[0]
    for words, function in [
        ("outside", lambda x, i: x[0].__setitem__(1, 9)),
        ("outside", lambda x, i: table.T.__setitem__(1, 9)),
        ("outside", lambda x, i: row.__setitem__(1, 9)),
        ("outside", lambda x, i: x[i].__setitem__(1, 9)),
    ]:
        with refused(TypeError, words, __file__):
            jit(function)(table, i)
    table[i][1] = 9
    assert row.tolist() == [0, 9, 2]


def test_a_selection_keeps_its_values_and_index_and_lets_go_of_its_source():
    table, order = Tensor(X), [1]
    selected = table[order]
    table[1], order[0] = 7, 0
    assert selected.tolist() == [[3, 4, 5]]
    selected[0] = 9
    assert table.tolist() == [[0, 1, 2], [9, 9, 9]]
    source = weakref.ref(table)
    del table
    selected[0] = 1
    assert source() is None and selected.tolist() == [[1, 1, 1]]


def test_a_copy_of_a_view_has_its_present_values_and_no_base():
    table = Tensor(X, bfloat16)
    row = table[0]
    table[0] = 7
    for twin in (copy.copy(row), copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        twin[0] = 1
        assert (twin.tolist(), str(row)) == ([1, 7, 7], "[7 7 7]")
