"""Run by test_conveniences.py, on every rank of one job. A call on tensors must return what it does on arrays."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch

LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "strided": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=x.is_floating_point()),
    "computed": lambda x: x.requires_grad_(x.is_floating_point()).clone(),
}
CALLS = {
    "broadcast": lambda g, x, **k: g.broadcast(x, 1, **k),
    "gather": lambda g, x, **k: g.gather(x, 1, **k),
    "all_gather": lambda g, x, **k: g.all_gather(x, **k),
    "scatter": lambda g, x, **k: g.scatter(x, 1, **k),
    "reduce": lambda g, x, **k: g.reduce(x, "max", 1, **k),
    "all_reduce": lambda g, x, **k: g.all_reduce(x, **k),
    "async all_reduce": lambda g, x, **k: g.all_reduce(x, async_op=True, **k).wait(),
    "all_reduce by a function": lambda g, x, **k: g.all_reduce(x, np.maximum, **k),
    "reduce_scatter": lambda g, x, **k: g.reduce_scatter(x, **k),
    "all_to_all": lambda g, x, **k: g.all_to_all(x, **k),
    "scan": lambda g, x, **k: g.scan(x, exclusive=True, **k),
    "sendrecv": lambda g, x, **k: g.sendrecv(x, 1 - g.rank, 1 - g.rank, **k),
    "gather on an axis": lambda g, x, **k: g.gather(x, axis=1, **k),
    "uneven all_gather": lambda g, x, **k: g.all_gather(x[: g.rank], uneven=True, **k),
    "uneven scatter": lambda g, x, **k: g.scatter(x[:, 1:], axis=1, uneven=True, **k),
    "uneven reduce_scatter": lambda g, x, **k: g.reduce_scatter(x[:, 1:], axis=1, uneven=True, **k),
    "all_to_all on axes": lambda g, x, **k: g.all_to_all(x, split_axis=1, **k),
    "all_reduce_many": lambda g, x, out=None: g.all_reduce_many([x], out=out if out is None else [out])[0],
    "broadcast_many": lambda g, x, out=None: g.broadcast_many({0: x}, out=out if out is None else {0: out})[0],
}
CALLS_WITHOUT_OUT = [
    lambda g, x: g.all_gather_v(x)[1],
    lambda g, x: (g.gather_v(x) or [None])[-1],
    lambda g, x: g.scatter_v([x, x[1:]]),
    lambda g, x: g.all_to_all_v([x, x[1:]])[1],
    lambda g, x: g.all_reduce_many((x, x[0, 0], x[:0]))[1],
    lambda g, x: g.all_reduce(x[0, 0]),
    lambda g, x: g.all_gather(x[:0]),
]
DTYPES = {"float32": "f4", "bfloat16": ml_dtypes.bfloat16, "float16": "f2", "int64": "i8", "bool": "?", "cfloat": "c8"}


def assert_same(tensor, array, dtype):
    if array is None:
        assert tensor is None
    else:
        assert isinstance(tensor, torch.Tensor) and tensor.dtype == dtype and tensor.shape == array.shape
        assert tensor.tolist() == array.tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", DTYPES)
def test_every_call(world, name, layout):
    dtype, array = getattr(torch, name), (np.arange(24).reshape(4, 6) * (world.rank + 1)).astype(DTYPES[name])
    tensor = LAYOUTS[layout](torch.tensor(array.tolist(), dtype=dtype))
    for call in *CALLS.values(), *CALLS_WITHOUT_OUT:
        assert_same(call(world, tensor), call(world, array), dtype)
    for call in CALLS.values():
        expected = call(world, array)
        out = LAYOUTS[layout](torch.zeros((1, 1) if expected is None else expected.shape, dtype=dtype))
        result = call(world, tensor, out=out)
        assert_same(result, expected, dtype)
        assert result is None or result is out

    out = LAYOUTS[layout](torch.zeros(4, 6, dtype=dtype))
    world.isend(tensor, world.rank).wait()
    assert world.irecv(out=out).wait() is out
    assert_same(out, array, dtype)
    assert_same(tensor, array, dtype)
    if not dtype.is_complex:
        assert world.fsum(tensor) == world.fsum(array)


def test_a_model_is_made_the_same_everywhere(world):
    torch.manual_seed(world.rank)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    state = model.state_dict()
    world.broadcast_many(state, out=state)
    model(torch.rand(4, 3)).pow(3).sum().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    world.all_reduce_many(gradients, "mean", out=gradients)
    for tensor in *model.parameters(), *gradients:
        assert torch.equal(*world.all_gather_v(tensor))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_is_not_copied(world, dtype):
    if world.transport == "zmq":
        pytest.skip("this engine copies frames")
    tensor = torch.ones(1 << 22, dtype=dtype, requires_grad=True)
    tracemalloc.start()
    world.all_reduce(tensor, out=tensor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensor.nbytes / 2 and (tensor == 2).all()
    result = world.all_reduce(tensor)
    assert not result.requires_grad and result.is_contiguous()


@pytest.mark.parametrize("layout", ["plain", "strided", "parameter"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_storage_may_be_freed_after_a_call_and_is_then_refused(world, dtype, layout):
    tensor = LAYOUTS[layout](torch.ones(2, 3, dtype=dtype))
    world.all_reduce(tensor, out=tensor)
    views = tensor, tensor[1:]
    tensor.untyped_storage().resize_(0)
    for view in views:
        with pytest.raises(TypeError, match=r"x is .* no memory"):
            world.all_reduce(view)
        with pytest.raises(TypeError, match=r"out is .* no memory"):
            world.all_reduce(torch.ones(view.shape, dtype=dtype), out=view)


def test_lazy_views_give_their_values(world):
    assert world.all_reduce(torch.tensor([1 + 2j]).conj()).tolist() == [2 - 4j]
    assert world.all_reduce(torch.tensor([1 + 2j]).conj().imag).tolist() == [-4]
    assert world.all_reduce(torch.ones(1).expand(2)).tolist() == [2, 2]


def test_a_view_is_read_and_written_where_it_lies(world):
    whole = torch.arange(12.0).reshape(4, 3)
    world.all_reduce(whole[1:2], out=whole[3:])
    assert whole.tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [6, 8, 10]]
    assert world.all_reduce(whole[:1].T).tolist() == [[0], [2], [4]]
    assert world.all_reduce(whole[:2, :1]).tolist() == [[0], [6]]


def test_writing_to_a_lazy_clone_leaves_its_original_alone(world):
    clone = torch._lazy_clone(original := torch.ones(2))
    world.all_reduce(clone, out=clone)
    assert (clone.tolist(), original.tolist()) == ([2, 2], [1, 1])


def test_what_cannot_travel_is_refused_by_name(world):
    for message, tensor in {
        "device meta": torch.ones(2, device="meta"),
        "sparse": torch.ones(2).to_sparse(),
        "cannot be read": [torch.ones(2, requires_grad=True)],
    }.items():
        with pytest.raises(TypeError, match=message):
            world.all_reduce(tensor)
    with pytest.raises(ValueError, match="broadcast view"):
        world.all_reduce(torch.ones(2), out=torch.ones(1).expand(2))
    with pytest.raises(ValueError, match="conjugated"):
        world.all_reduce(torch.tensor([1j]), out=torch.tensor([0j]).conj())
    assert world.all_reduce(1) == 2
