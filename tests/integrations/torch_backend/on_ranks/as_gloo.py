"""Under `--as gloo`, with a default group that asked for gloo."""

import inspect
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import collectives

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS, ROOT = range(SIZE), SIZE - 1
SHAPES = [(2, 3), (6,), (3, 1, 2)]
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def is_ours(group):
    return type(group).__module__.startswith("collectives.")


def next_line():
    return f"as_gloo.py:{inspect.currentframe().f_back.f_lineno + 1}"


@pytest.mark.parametrize("asked", [None, "gloo", "GLOO", "cpu:gloo", "cpu:gloo,cuda:gloo"])
def test_new_groups_are_ours_under_the_name_that_was_asked_for(asked):
    group = dist.new_group([0, ROOT], backend=asked)
    if RANK in (0, ROOT):
        assert is_ours(group)
        assert dist.get_backend(group) == (asked or "gloo").lower()
        assert dist.get_backend_config(group).startswith("cpu:gloo")
        assert group.name() == group._get_backend_name() == "gloo"
        dist.all_reduce(total := torch.tensor(1), group=group)
        assert total == 2
        dist.destroy_process_group(group)


def test_ddp_averages_gradients():
    model = torch.nn.parallel.DistributedDataParallel(layer := torch.nn.Linear(2, 1))
    model(torch.full((2,), float(RANK))).backward()
    assert_close(layer.weight.grad, torch.full((1, 2), ROOT / 2))


@pytest.mark.parametrize("name", ["gloo", "collectives"])
def test_ddps_logging_data_has_the_name_that_was_asked_for(name):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1), process_group=dist.new_group(backend=name))
    data = model._get_ddp_logging_data()
    assert (data["backend_name"], "gloo_socket_ifname" in data) == (name, name == "gloo")


def test_options_that_gloo_never_sees_do_no_harm():
    assert is_ours(dist.new_group(pg_options=dist.ProcessGroupGloo._Options()))


def test_gloo_beside_another_backend_is_refused_by_name():
    with pytest.raises(ValueError, match=r"--as gloo.*cpu:gloo,cuda:nccl"):
        dist.new_group(backend="cpu:gloo,cuda:nccl")


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("is_strided", [False, True])
def test_ranks_need_agree_only_on_the_number_of_elements(async_op, is_strided):
    def tensor(value=RANK, times=1, like=RANK):
        shape = SHAPES[like % len(SHAPES)]
        made = (torch.arange(6.0).repeat(times) + value).reshape(times * shape[0], *shape[1:])
        return torch.stack([made, made], -1)[..., 0] if is_strided else made

    def call(function, *arguments):
        if work := function(*arguments, async_op=async_op):
            work.wait()

    def unset():
        return [tensor(-1, like=RANK + rank) for rank in RANKS]

    everyones = [tensor(rank, like=RANK + rank) for rank in RANKS]
    total = sum(map(tensor, RANKS))
    call(dist.all_reduce, got := tensor())
    assert_close(got, total)
    call(dist.reduce, got := tensor(), ROOT)
    assert_close(got, total if RANK == ROOT else tensor())
    call(dist.broadcast, got := tensor(), ROOT)
    assert_close(got, tensor(ROOT))
    call(dist.all_gather, got := unset(), tensor())
    assert_close(got, everyones)
    call(dist.all_gather_into_tensor, got := tensor(times=SIZE), tensor())
    assert_close(got, torch.cat([tensor(rank) for rank in RANKS]))
    call(dist.gather, tensor(), got := unset() if RANK == ROOT else None, ROOT)
    assert_close(got, everyones if RANK == ROOT else None)
    call(dist.scatter, got := tensor(-1), everyones if RANK == ROOT else None, ROOT)
    assert_close(got, tensor())
    call(dist.reduce_scatter, got := tensor(-1), everyones)
    assert_close(got, tensor() * SIZE)
    call(dist.reduce_scatter_tensor, got := tensor(-1), tensor(times=SIZE))
    assert_close(got, total)
    call(dist.all_to_all, got := unset(), [tensor()] * SIZE)
    assert_close(got, everyones)
    sent = dist.isend(tensor(), (RANK + 1) % SIZE)
    dist.recv(got := tensor(-1), (RANK - 1) % SIZE)
    sent.wait()
    assert_close(got, tensor((RANK - 1) % SIZE))


def test_a_real_mistake_is_reported_with_its_line():
    group = dist.new_group()
    with pytest.raises(collectives.MismatchError, match=r"float32\[4\]") as caught:
        site = next_line()
        dist.all_reduce(torch.ones(2, 3 if RANK else 2), group=group)
    assert site in str(caught.value)


@pytest.mark.parametrize("wait_all_ranks", [False, True])
def test_monitored_barrier_names_the_late_ranks(wait_all_ranks):
    group = dist.new_group()
    dist.monitored_barrier(group, timedelta(seconds=60), wait_all_ranks)
    if RANK == 0:
        with pytest.raises(collectives.JobTimeoutError, match=r"waited for ranks 1, 2 .* 0\.2 s") as caught:
            site = next_line()
            dist.monitored_barrier(group, timedelta(seconds=0.2), wait_all_ranks)
        assert site in str(caught.value)
    dist.barrier()
