import copy
import gc
import pickle
import subprocess
import tracemalloc
import weakref
from collections import defaultdict

import cloudpickle
import numpy as np
import pytest

from collectives import GRAPH_MODE, Parameter, Tensor, float64, jit, nn, ops
from collectives._operators.graph.compiler import MAX_SIGNATURES
from collectives._operators.graph.overlap import MAX_AHEAD, overlap
from collectives.graph import Edge, Graph, Label, Node, incoming_edges, placeholder, split
from tests.operators.cells import Calls, assert_same, line_of, ops_of, refused

MATRIX = {"shape": (3, 3), "dtype": np.float64}
WEIGHT = Parameter(1.0)


def test_the_splitters_reference_case():
    graph = Graph()
    first = graph.add("MatMul", **MATRIX, label=Label("MS_SERVER", 1))
    second = graph.add("MatMul", **MATRIX, label=Label("MS_PSERVER", 2))
    add = graph.add("Add", first, second, shape=[3, 3], dtype=float64, label=Label("MS_WORKER", 0))

    assert graph.nodes == [first, second, add]
    assert [str(edge) for edge in incoming_edges(add)] == [
        f"{first.name}_1_MS_SERVER->{add.name}_0_MS_WORKER",
        f"{second.name}_2_MS_PSERVER->{add.name}_0_MS_WORKER",
    ]
    assert (placeholder(first).shape, placeholder(first).dtype) == ((3, 3), float64)
    assert placeholder(first, fake_shape=True).shape == (1,)
    with refused(RuntimeError, "MS_SERVER rank 1", __file__):
        placeholder(first) + 1


def test_a_graph_built_by_hand_is_split():
    graph, worker, server = Graph(), Label("MS_WORKER", 0), Label("MS_SERVER", 1)
    x, weight = graph.add("Input", **MATRIX), graph.add("Parameter", **MATRIX)
    assert ops_of(split(graph, server)) == ["Input", "Parameter"]  # without labels, it runs whole everywhere
    product = graph.add("MatMul", x, weight, **MATRIX, label=server)
    graph.add("Add", product, product, **MATRIX)
    before = str(graph)

    assert ops_of(split(graph, worker)) == ["Input", "Send", "Recv", "Add"]
    part = split(graph, server)
    assert ops_of(part) == ["Recv", "Parameter", "MatMul", "Send"]
    assert part.nodes[-1].attrs["peer"] == worker and part.edges == graph.edges
    assert split(graph, Label("MS_SERVER", 0)).nodes == [] and str(graph) == before
    with refused(TypeError, "split", "Label", __file__):
        split(graph, ("MS_SERVER", 1))


def test_an_edge_is_a_pair_with_different_labels():
    graph = Graph()
    unlabelled, remote = graph.add("Add", **MATRIX), graph.add("Add", **MATRIX, label=Label("MS_WORKER", 1))
    node = graph.add("Concat", unlabelled, remote, remote, **MATRIX, label=Label("MS_WORKER", 0))
    assert [edge.producer for edge in incoming_edges(node)] == [remote]
    with refused(ValueError, "another graph"):
        Graph().add("ReLU", node, **MATRIX)


@pytest.mark.cluster
def test_graphviz_draws_any_name_as_text():
    graph = Graph()
    weight = graph.add("Parameter", **MATRIX, attrs={"name": 'w"]; \\N &lt; <b>'})
    graph.add("Add", graph.add("ReLU", weight, **MATRIX, label=Label("MS_SERVER", 0)), weight, **MATRIX)
    svg = subprocess.run(["dot", "-Tsvg"], input=graph.to_dot(), text=True, capture_output=True, check=True).stdout
    assert svg.count('class="cluster"') == 2
    assert svg.count("w&quot;]; \\N &amp;lt; &lt;b&gt;") == 2  # once in each process that uses it


def test_a_graph_is_typed_pruned_and_readable():
    def model(x):
        np.exp(x)
        return ops.ReduceSum()(x / 2, 0)

    assert str(Calls(model).compile(Tensor([[1, 2]]))).splitlines() == [
        "Input_0: int64[1, 2] = Input(index=0)",
        "Constant_2: float32[] = Constant()",
        "Div_3: float32[1, 2] = Div(Input_0, Constant_2)",
        "ReduceSum_4: float32[2] = ReduceSum(Div_3, keep_dims=False, axis=(0,))",
        "Output_5: float32[2] = Output(ReduceSum_4, index=0)",
    ]


def test_one_recording_for_each_signature_in_a_bounded_cache():
    runs = []
    scale = jit(lambda x, by=1: (runs.append(x.shape), x * by)[1])
    for _ in range(2):
        assert_same(scale(np.ones(1)), [1.0])
        assert_same(scale(np.ones(1, int), by=2), [2])
        assert_same(scale(np.ones(1, int), by=2.0), np.float32([2]))
    assert len(runs) == 3
    for size in [*range(2, 2 + MAX_SIGNATURES), 1]:
        scale(np.ones(size))
    assert len(runs) == 3 + MAX_SIGNATURES + 1


def test_the_same_leaves_in_another_structure_are_another_signature():
    function, x = jit(lambda *args, **kwargs: (args, kwargs)), Tensor(1)
    calls = [([x], x), ([x, x],), ([[x], x],), ((x, x),), ({"a": x},), ({"b": x},), ({"a": x}, x), ({"a": x, "b": x},)]
    for args, kwargs in [*((args, {}) for args in calls), ((), {"a": x})]:
        assert repr(function(*args, **kwargs)) == repr((args, kwargs))


def test_a_jit_function_can_be_sent_to_another_process():
    function = jit(lambda x: x + 1)
    assert function(Tensor(1)).item() == cloudpickle.loads(cloudpickle.dumps(function))(Tensor(1)).item() == 2


def test_compiling_leaves_the_collector_as_it_was_and_needs_it_not_to_free_a_graph():
    Calls(chain).compile(Tensor(0), 2)
    assert gc.isenabled()
    gc.disable()
    try:
        graph = weakref.ref(Calls(chain).compile(Tensor(0), 2))
        assert graph() is None and not gc.isenabled()
    finally:
        gc.enable()


def test_pickles_of_the_first_release_find_the_classes_of_a_graph():
    for kind in Graph, Node, Edge, Label:
        assert pickle.loads(f"ccollectives._operators.graph.ir\n{kind.__name__}\n.".encode()) is kind


def test_the_collector_stays_on_if_another_threads_pause_ends_just_as_a_compile_looks_at_it(monkeypatch):
    monkeypatch.setattr(gc, "isenabled", lambda: gc.enable() or False)
    Calls(chain).compile(Tensor(0), 2)
    monkeypatch.undo()
    is_enabled = gc.isenabled()
    gc.enable()
    assert is_enabled


def test_nested_arguments_and_results():
    function = jit(lambda pair, named: {"sum": pair[0] + pair[1], "rest": [named["x"], None, "text"]})
    result = function((Tensor(1), Tensor(2)), {"x": Tensor(5)})
    assert (result["sum"].item(), result["rest"][0].item(), result["rest"][1:]) == (3, 5, [None, "text"])


def test_containers_keep_their_types_and_each_result_is_new(mode):
    cell = Calls(lambda named: (named, named["missing"], np.zeros(1)))
    for _ in range(2):
        named, log, total = cell(defaultdict(list, x=Tensor(1)))
        assert (type(named), named["x"].item(), log, total.item()) == (defaultdict, 1, [], 0)
        log.append("changed")
        total += 1


def test_a_parameter_as_an_argument_can_be_assigned():
    double, weights = jit(lambda weight: ops.Assign()(weight, weight * 2)), [Parameter(1), Parameter(5)]
    for weight in weights * 2:
        double(weight)
    assert [weight.item() for weight in weights] == [4, 20]


class Scaled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale, self.offset = 2, Tensor([0])

    def construct(self, x):
        return x * self.scale + self.offset


def test_a_change_to_a_cell_or_a_constant_shows_in_the_next_call(mode):
    inner = Scaled()
    outer, x = Calls(inner), Tensor([1])
    assert outer(x).item() == inner(x).item() == 2
    twin = copy.copy(inner)
    inner.scale = 3
    assert (outer(x).item(), inner(x).item(), twin(x).item()) == (3, 3, 2)
    inner.offset[0] = 10
    assert outer(x).item() == 13
    inner.scale = np.array(4)
    assert outer(x).item() == 14
    inner.scale += 1
    assert outer(x).item() == 15
    del inner.scale
    with refused(AttributeError, "scale"):
        outer(x)


@pytest.mark.parametrize("use", [Tensor, float, Tensor.asnumpy, lambda end: Tensor([0, 1, 2])[:end][-1] + 1])
def test_a_change_to_a_constant_shows_however_it_was_read(use):
    constant = Tensor(1)
    function = jit(lambda x: x * use(constant))
    assert function(Tensor(1)).item() == 1
    constant[...] = 2
    assert function(Tensor(1)).item() == 2


def test_a_change_to_a_primitives_setting_shows_in_the_next_call(mode):
    cell, pair = Calls(ops.Concat(0)), [Tensor([[1]]), Tensor([[2]])]
    assert cell(pair).shape == (2, 1)
    cell.function.axis = 1
    assert cell(pair).shape == (1, 2)


def test_a_change_shows_although_the_cell_is_not_called():
    class Outer(Calls):
        @jit
        def construct(self, x):
            return self.function.construct(x)

    inner, x = Scaled(), Tensor([1])
    as_argument = jit(lambda x, cell: x * cell.scale)
    functions = [Outer(inner), jit(inner.construct), lambda x: as_argument(x, inner)]
    for inner.scale in (2, 3):
        assert [function(x).item() for function in functions] == [inner.scale] * 3


def test_what_only_the_first_call_does_is_done_once(mode):
    class Counts(nn.Cell):
        def __init__(self):
            super().__init__()
            self.count, self.is_set, self.runs = Parameter(0), False, 0

        def construct(self, x):
            if not self.is_set:
                self.count, self.is_set = x, True
            self.runs += 1
            self.scratch = self.count + 1
            self.count = self.scratch
            return self.count

    cell = Counts()
    if mode == GRAPH_MODE:
        cell.compile(Tensor(10))
    assert [cell(Tensor(10)).item() for _ in range(4)] == [11, 12, 13, 14]
    assert cell.runs == (2 if mode == GRAPH_MODE else 4)


def test_a_jit_function_returns_a_parameters_present_value(mode):
    weight = Parameter(1)
    read = jit(lambda: weight)
    assert Calls(lambda: (read(), ops.Assign()(weight, 2)))()[0].item() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x > 0 else -x,
        lambda x: x if np.any(x > 0) else -x,
        lambda x: x if np.array_equal(x, x) else -x,
        lambda x: float(x),
        lambda x: x.asnumpy(),
        lambda x: x[x > 0],
        lambda x: x if WEIGHT else -x,
    ],
)
def test_a_branch_on_a_traced_value_names_the_line(function):
    with refused(TypeError, line_of(function), "traced value"):
        jit(function)(Tensor([1.0]))
    assert_same(Tensor(1) + 1, 2)  # the failed recording is over


def test_a_branch_on_constants_is_allowed():
    assert_same(jit(lambda x: x if Tensor(1) + 1 > 3 else -x)(Tensor(1)), -1)


def test_state_that_a_graph_cannot_keep_is_refused():
    class Accumulates(Scaled):
        @jit
        def construct(self, x):
            self.offset = self.offset + x

    escaped, x = [], Tensor([1])
    with refused(TypeError, "offset", "Parameter", __file__):
        Accumulates()(x)
    with refused(TypeError, "outside", __file__):
        jit(lambda x: x.__setitem__(0, 2))(x)
    jit(lambda x: escaped.append(x + 1))(x)
    with refused(RuntimeError, "no value outside", __file__):
        escaped[0] * 2


@pytest.mark.parametrize("start", [None, (Tensor(0),)])
def test_state_that_shows_only_in_the_second_call_is_refused_there(start):
    class Accumulates(nn.Cell):
        @jit
        def construct(self, x):
            self.state = (x if self.state is None else self.state[0] + x,)
            return self.state[0]

    cell = Accumulates()
    cell.state = start
    assert cell(Tensor(1)).item() == 1
    with refused(RuntimeError, "no value outside", "Parameter", __file__):
        cell(Tensor(1))


def test_eager_mode_refuses_a_label():
    with refused(RuntimeError, "Add", "(0, MS_SERVER)", "graph mode", __file__):
        ops.Add().place("MS_SERVER", 0)(1, 2)
    with refused(RuntimeError, "(1, MS_SERVER)", "graph mode"):
        ops.Add().add_prim_attr("rank_id", 1).add_prim_attr("ms_role", "MS_SERVER")(1, 2)
    with refused(ValueError, "rank_id is not set", __file__):
        ops.Add().add_prim_attr("ms_role", "MS_SERVER")(1, 2)
    with refused(ValueError, "Add.add_prim_attr", "'SERVER'", __file__):
        ops.Add().add_prim_attr("ms_role", "SERVER")
    with refused(RuntimeError, "Scaled", "(0, MS_WORKER)", "graph mode"):
        Calls(Scaled().place("MS_WORKER", 0))(1)


def chain(x, length):
    for _ in range(length):
        x = x + x.dtype.type(1)
    return x


def test_a_chain_of_100_large_nodes_holds_only_a_few():
    x, function = Tensor(np.zeros(250_000)), jit(chain)
    tracemalloc.start()
    result = function(x, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 2_000_000 and result[0] == 100


def test_a_deep_graph_meets_no_recursion_limit():
    cell = Calls(chain)
    graph = cell.compile(Tensor(0), 5000)
    assert ops_of(graph).count("Add") == 5000 and graph.to_dot() and str(graph)
    assert_same(jit(chain)(Tensor(0), 5000), 5000)


@pytest.mark.parametrize(("elements", "ahead"), [(10**7, MAX_AHEAD), (10, 99)])
def test_only_a_few_large_results_are_computed_ahead_of_a_transfer(elements, ahead):
    graph, spec = Graph(), {"shape": (elements,), "dtype": float64}
    total = graph.add("AllReduce", **spec)
    for _ in range(100):
        total = graph.add("Add", total, graph.add("Mul", **spec), **spec)
    order = ops_of(overlap(graph))
    assert order[: order.index("Add")] == ["AllReduce"] + ["Mul"] * (1 + ahead)
