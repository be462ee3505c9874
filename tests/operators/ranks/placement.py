"""Split graphs, on two workers, two servers and one parameter server."""

import copy
import random
import tracemalloc
import warnings

import numpy as np
import pytest

import collectives
from collectives import GRAPH_MODE, MismatchError, Parameter, Tensor, float32, jit, nn, ops, set_context
from collectives.common.initializer import initializer
from collectives.communication import create_group, get_group_size, get_rank
from collectives.graph import Label, incoming_edges, split
from tests.operators.cells import Calls, assert_same, call, line_of, ops_of, refused

world = collectives.init()
set_context(mode=GRAPH_MODE)
here = (world.role, world.rank)
HOME, SERVER, OTHER_SERVER, PSERVER = ("MS_WORKER", 0), ("MS_SERVER", 0), ("MS_SERVER", 1), ("MS_PSERVER", 0)
PLACES = [HOME, ("MS_WORKER", 1), SERVER, OTHER_SERVER, PSERVER]
x = Tensor(np.arange(9).reshape(3, 3), float32)


def assert_at_home(result, expected):
    if here == HOME:
        assert_same(result, expected)
    else:
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        with refused(RuntimeError, "MS_WORKER rank 0", __file__):
            result.asnumpy()


def test_without_labels_each_role_is_a_world():
    size = 1 if world.role == "MS_PSERVER" else 2
    assert (get_rank(), get_group_size(), world.everyone.size) == (world.rank, size, 5)
    cell = Calls(ops.AllReduce())
    assert_same(cell(x), x.asnumpy() * size)
    assert cell.compile(x).nodes[1].attrs["group_rank_ids"] == list(range(size))


def test_a_worker_without_a_node_is_warned_once():
    """This is the first split graph of the process."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for primitive in (ops.Add(), ops.Mul()):
            jit(primitive.place(*SERVER))(x, x)
    assert len(seen) == (here == ("MS_WORKER", 1))
    assert all("inputs are ignored" in str(warning.message) and warning.filename == __file__ for warning in seen)


def test_the_attributes_of_a_place_mean_what_place_does():
    by_attributes = ops.Add().add_prim_attr("ms_role", "MS_SERVER").add_prim_attr("rank_id", 1)
    placed = ops.Add().place(*OTHER_SERVER)
    assert placed.attrs == by_attributes.attrs
    assert str(Calls(by_attributes).compile(x, x)) == str(Calls(placed).compile(x, x))
    cell = Calls(by_attributes)
    assert_at_home(cell(x, x), 2 * x.asnumpy())
    by_attributes.rank_id = 0
    assert ("Add" in ops_of(cell.compile(x, x))) == (here == SERVER)


def test_any_process_can_show_the_part_of_any_other():
    mine = Calls(lambda x: ops.MatMul().place(*SERVER)(x, x) + 1).compile(x)
    for label, text in world.everyone.all_gather_object((Label(*here), str(mine))):
        assert str(split(mine, label)) == text


def test_each_process_keeps_its_part():
    def model(x):
        square = ops.MatMul().place(*SERVER)(x, x)
        return square + square * 2

    cell = Calls(model)
    graph = cell.compile(x)
    edges = [
        "Input_0_0_MS_WORKER->MatMul_1_0_MS_SERVER",
        "MatMul_1_0_MS_SERVER->Add_4_0_MS_WORKER",
        "MatMul_1_0_MS_SERVER->Mul_3_0_MS_WORKER",
    ]
    parts = {HOME: ["Input", "Send", "Recv", "Constant", "Mul", "Add", "Output"], SERVER: ["Recv", "MatMul", "Send"]}
    assert ops_of(graph) == parts.get(here, [])
    assert list(map(str, graph.edges)) == (edges if here in parts else [])
    assert all(node.label == Label(*here) for node in graph.nodes)
    assert graph.to_dot().count("subgraph cluster") == 2
    if here == SERVER:
        assert (graph.nodes[0].shape, graph.nodes[0].dtype) == ((3, 3), float32)
        assert list(map(str, incoming_edges(graph.nodes[1]))) == edges[:1]
    assert_at_home(cell(x), 3 * (x.asnumpy() @ x.asnumpy()))


def test_the_innermost_label_wins_and_a_placeholder_is_an_input():
    inner = Calls(lambda x: ops.Add().place(*PSERVER)(-x, 1)).place(*OTHER_SERVER)
    outer = Calls(lambda x: inner(x * 2)).place(*SERVER)
    kept = {SERVER: "Mul", OTHER_SERVER: "negative", PSERVER: "Add"}
    assert set(ops_of(outer.compile(x))) & set(kept.values()) == ({kept[here]} if here in kept else set())
    assert_at_home(outer(outer(x)), 4 * x.asnumpy() - 1)


def test_a_cells_label_covers_its_methods_but_no_function_that_is_given_the_cell():
    weight = Parameter(x)
    cell = Calls(lambda x: x * 2).place(*SERVER)
    assert_at_home(jit(cell.construct)(x), 2 * x.asnumpy())
    jit(lambda cell, x: ops.Assign()(weight, cell(x)))(cell, x)
    assert_at_home(weight, 2 * x.asnumpy())


def test_placing_again_compiles_again():
    add = ops.Add()
    cell = Calls(add)
    assert_same(cell(x, x), 2 * x.asnumpy())
    add.place(*SERVER)
    assert_at_home(cell(x, x), 2 * x.asnumpy())


def test_a_parameter_is_allocated_only_where_it_is_used():
    tracemalloc.start()
    weight = Parameter(initializer("ones", (1000, 1000), float32), name="large")
    result = Calls(lambda: ops.ReduceSum()(weight)).place(*SERVER)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak >= 4_000_000) == (here == SERVER)
    assert_at_home(result, np.float32(1e6))


def test_a_chain_between_two_processes_holds_only_a_few_values():
    def chain(x):
        for step in range(100):
            x = ops.Add().place(*(SERVER if step % 2 else HOME))(x, 1)
        return x

    large = Tensor(np.zeros(125_000))
    tracemalloc.start()
    result = call(chain, large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 1_000_000
    assert_at_home(result, np.full(125_000, 100.0))


def test_normal_values_are_the_same_on_every_process():
    twins = [Parameter(initializer("normal", (4,), float32), name="w") for _ in range(2)]
    twins[world.rank].tolist()  # in whichever order they are read
    values = [twin.tolist() for twin in twins]
    assert values[0] != values[1]
    assert world.everyone.all_gather_object(values) == [values] * 5


def test_a_parameter_that_is_renamed_after_its_first_use_has_one_value():
    layer = Calls(lambda: layer.weight * 1).place(*SERVER)
    layer.weight = Parameter(initializer("normal", (4,), float32))
    layer()
    model = Calls(lambda: layer() - layer.weight)
    model.layer = layer
    assert layer.weight.name == "layer.weight"
    assert_at_home(model(), np.zeros(4, np.float32))


def test_an_assigned_parameter_is_read_from_its_owner_in_every_graph():
    weight = Parameter(initializer("zeros", (3, 3), float32), name="w")
    read = Calls(lambda: ops.Mul().place(*PSERVER)(weight, 1))
    runs = []
    update = Calls(lambda x: runs.append(ops.Assign().place(*SERVER)(weight, weight + x)))
    assert_at_home(read(), 0 * x.asnumpy())
    for step in (1, 2, 3):
        update(x)
        assert_at_home(read(), step * x.asnumpy())
    assert len(runs) == 1
    if here == SERVER:
        assert_same(weight, 3 * x.asnumpy())
    else:
        with refused(RuntimeError, "'w'", "MS_SERVER rank 0"):
            weight.asnumpy()

    call(lambda: ops.Assign().place(*OTHER_SERVER)(weight, weight * 2))
    assert_at_home(read(), 6 * x.asnumpy())


def test_a_collective_in_a_group_of_one_is_allowed():
    if here in (HOME, OTHER_SERVER):
        create_group("alone", [world.rank])
    gather = ops.AllGather("alone").place(*OTHER_SERVER)
    result = call(lambda x: ops.AllReduce().place(*PSERVER)(gather(ops.AllGather("alone")(x))), x)
    assert_at_home(result, x.asnumpy())


def test_compile_errors_are_the_same_on_every_process():
    weight, on_server = Parameter(x, name="w"), ops.Assign().place(*SERVER)
    for words, function in [
        (["Add", "(2, MS_SERVER)"], lambda x: ops.Add().place("MS_SERVER", 2)(x, x)),
        (["AllReduce", "2 members"], lambda x: ops.AllReduce().place(*SERVER)(x)),
        (["AllReduce", "2 members"], lambda x: ops.ReLU().place(*SERVER)(ops.AllReduce()(x))),
        (["Assign", "one owner"], lambda x: (on_server(weight, x), ops.Assign()(weight, x))),
        (["MatMul", "(3,)"], lambda x: ops.MatMul().place(*SERVER)(x, x[0])),
    ]:
        with refused(ValueError, line_of(function), *words):
            Calls(function).compile(x)


@pytest.mark.parametrize("difference", ["constant", "operator", "direction"])
def test_different_graphs_are_a_mismatch(difference):
    odd = here == SERVER
    model = {
        "constant": lambda x: ops.Mul().place(*SERVER)(x, Tensor([1.0, 2.0, 4.0 if odd else 3.0])),
        "operator": lambda x: (ops.Add if odd else ops.Sub)().place(*SERVER)(x, x),
        "direction": lambda x: ops.Add().place(*SERVER)(x if odd else 1, 1),
    }[difference]
    if here in (HOME, SERVER):
        with refused(MismatchError, "different graphs", "(0, MS_SERVER)", "cells.py") as caught:
            call(model, x)
        assert len(caught.value.ranks) == 2
    assert_at_home(call(ops.Add().place(*SERVER), x, x), 2 * x.asnumpy())


class RandomModel(nn.Cell):
    def __init__(self, seed, placed):
        super().__init__()
        self.seed, self.placed = seed, placed
        self.side = 300 if seed % 20 == 0 else 4  # some values are too large to be sent unawaited
        self.weights = [Parameter(initializer("normal", (self.side,) * 2, float32), name=f"w{i}") for i in range(3)]

    def construct(self, *inputs):
        draw = random.Random(self.seed)
        values, owners = [*inputs, *self.weights], draw.choices(PLACES, k=3)

        def on(operator, place=None):
            place = place or draw.choice([*PLACES, None])
            return operator.place(*place) if place and self.placed else operator

        for _ in range(draw.randint(3, 30)):
            a, b, which = draw.choice(values), draw.choice(values[-3:]), draw.randrange(3)
            match draw.randrange(7):
                case 0:
                    values.append(on(ops.Softmax())(on(ops.MatMul(transpose_b=True))(a, b)))
                case 1:
                    values.append(on(ops.Concat(1))(on(ops.Split(1, 2))(a)[::-1]))
                case 2:
                    values.append(on(ops.Assign(), owners[which])(self.weights[which], b))
                case 3:
                    values.append(on(Calls(lambda a, b: np.tanh(a.T * 0.5 - ops.ReduceMean()(b, 0))))(a, b))
                case _:
                    values.append(on(draw.choice([ops.Add, ops.Sub, ops.Depend])())(a, b))
        return [on(ops.Add(), draw.choice(PLACES))(value, 0) for value in draw.sample(values, 3)]


@pytest.mark.parametrize("seed", range(25))
def test_a_random_placement_returns_the_result_of_the_whole_graph(seed):
    whole = RandomModel(seed, placed=False)
    placed = copy.deepcopy(whole)
    placed.placed = True
    for step in range(2):
        inputs = [
            Tensor(np.random.default_rng([seed, step, i]).normal(size=(whole.side,) * 2), float32) for i in (0, 1)
        ]
        for expected, result in zip(whole.construct(*inputs), placed(*inputs), strict=True):
            assert_at_home(result, expected.asnumpy())
