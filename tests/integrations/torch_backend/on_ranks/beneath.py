"""The parts of torch that look beneath a process group: the compiler, the profiler and checkpoints."""

import gc
import os
import tempfile
import warnings
import weakref
from contextlib import suppress
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import collectives

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TOTAL = sum(range(SIZE))
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_the_group_has_a_cpu_backend():
    group = dist.new_group(timeout=timedelta(seconds=70))
    assert group._device_types == [torch.device("cpu")]
    backend = group._get_backend(torch.device("cpu"))
    assert (backend.name(), backend.rank(), backend.size()) == (dist.get_backend(), RANK, SIZE)
    assert backend.options._timeout == timedelta(seconds=70)
    backend.allreduce([total := torch.tensor(RANK)]).wait()
    assert total == TOTAL


@pytest.mark.skipif(torch.__version__ < (2, 14), reason="the dispatcher reaches no Python backend before 2.14")
def test_the_dispatcher_reaches_the_backend():
    _, work = torch.ops.c10d.broadcast_([roots := torch.tensor(RANK)], dist.group.WORLD.boxed(), 1, 0)
    work.wait()
    assert roots == 1


def test_compiled_ddp_averages_gradients_and_compiles_none_of_our_code():
    graphs = []

    def note(graph, inputs):
        graphs.append(graph)
        return graph

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return self.weight @ x

    model = torch.compile(DistributedDataParallel(layer := Layer(2, 1, bias=False)), backend=note)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            model(torch.full((2,), float(RANK))).backward()
    assert_close(layer.weight.grad, torch.full((1, 2), 3 * TOTAL / SIZE))
    assert len(graphs) == 1
    assert [str(warning.message) for warning in caught if "Dynamo" in str(warning.message)] == []


def test_collectives_within_a_compiled_function():
    def calls(x, group):
        dist.all_reduce(total := x.clone(), group=group)
        dist.all_gather_into_tensor(joined := torch.empty(SIZE * SIZE), x, group)
        mine = functional.reduce_scatter_tensor(x, "sum", 0, group)
        return total, joined, mine + dist.get_rank(group), functional.all_to_all_single(x, None, None, group) + 0

    x, everyones = torch.full((SIZE,), float(RANK)), torch.arange(float(SIZE))
    results = torch.compile(calls, backend="aot_eager", fullgraph=True)(x, dist.group.WORLD)
    expected = (torch.full_like(x, TOTAL), everyones.repeat_interleave(SIZE), x[:1] + TOTAL, everyones)
    assert_close(results, expected)


def test_calls_that_break_the_graph():
    def calls(x):
        work = dist.all_reduce(total := x + 1, async_op=True)
        dist.barrier()
        work.wait()
        dist.broadcast(x := x + 2, 0)
        return total + x

    assert torch.compile(calls, backend="aot_eager")(torch.tensor([RANK])) == TOTAL + SIZE + 2


def test_the_operators_that_compiled_graphs_use_in_place():
    operators, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    joined, mine = torch.empty(SIZE, dtype=torch.int64), torch.empty(1, dtype=torch.int64)
    operators.wait_tensor(operators.all_gather_into_tensor_out(torch.tensor([RANK]), SIZE, name, out=joined))
    assert joined.tolist() == list(range(SIZE))
    operators.wait_tensor(operators.reduce_scatter_tensor_out(joined, "sum", SIZE, name, out=mine))
    assert mine == RANK * SIZE
    operators.wait_tensor(operators.all_reduce_(mine, "sum", name))
    assert mine == TOTAL * SIZE


def test_the_profiler_shows_each_call_with_its_shapes():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(9))
        dist.broadcast(torch.ones(2, 3), 0, async_op=True).wait()
        sent = dist.isend(torch.ones(4), (RANK + 1) % SIZE)
        dist.recv(torch.ones(4), (RANK - 1) % SIZE)
        sent.wait()
    prefix = f"{dist.get_backend()}:"
    events = [event for event in profile.events() if event.name.startswith(prefix)]
    shown = [(event.name.removeprefix(prefix), event.input_shapes) for event in events]
    assert shown == [("all_reduce", [[9]]), ("broadcast", [[2, 3]]), ("send", [[4]]), ("recv", [[4]])]
    assert all(event.is_async and event.cpu_time > 0 for event in events)


def test_a_checkpoint_is_saved_in_the_background():
    mesh, whole = init_device_mesh("cpu", (SIZE,)), torch.arange(12.0)
    with tempfile.TemporaryDirectory() as mine:
        dist.broadcast_object_list(folder := [mine])
        checkpoint.async_save({"w": distribute_tensor(whole, mesh, [Shard(0)])}, checkpoint_id=folder[0]).result()
        checkpoint.load(loaded := {"w": torch.zeros(12)}, checkpoint_id=folder[0])
        dist.barrier()
    assert_close(loaded["w"], whole)


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"bucket_cap_mb": 1e-6}])
def test_a_wrapper_that_failed_is_freed(options):
    group, module = dist.new_group(), torch.nn.Linear(2, 2)

    def fail(model):
        for _ in range(3 if RANK else 4):
            model(torch.ones(2)).sum().backward()
        dist.barrier(group)
        pytest.fail("the ranks disagree")

    wrapper = weakref.ref(model := DistributedDataParallel(module, process_group=group, **options))
    with suppress(collectives.MismatchError):
        fail(model)
    del model
    gc.collect()
    assert wrapper() is None
    module.zero_grad()
    model = DistributedDataParallel(module)
    model(torch.full((2,), float(RANK))).sum().backward()
    assert_close(module.weight.grad, torch.full((2, 2), TOTAL / SIZE))
