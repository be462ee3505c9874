"""Every array collective on real ranks gives the bits of the numpy model."""

import itertools

import numpy as np
import pytest

from tests.jobs import TRANSPORTS
from tests.suites import in_cluster, in_soak, on_slow_transports_in_cluster
from tests.support import data, model, sweeps
from tests.support.crew import Crew


def every_job():
    for transport, size in itertools.product(TRANSPORTS, (1, 2, 3, 4, 7)):
        is_slow = (transport, size) in {("tcp", 7), ("zmq", 4), ("zmq", 7)}  # the sanitizers skip these too
        yield pytest.param((transport, size), id=f"{transport}-{size}", marks=[pytest.mark.cluster] * is_slow)


@pytest.fixture(scope="module", params=list(every_job()))
def crew(request):
    transport, size = request.param
    crew = Crew(size, transport)
    yield crew
    crew.dismiss()


@pytest.mark.parametrize("seed", [0, in_cluster(1), in_soak(2), in_soak(3), in_soak(4)])
@pytest.mark.parametrize("sweep", sweeps.SWEEPS)
def test_sweep(crew, sweep, seed):
    crew.run(sweeps.run, sweep, seed)


@pytest.mark.parametrize("transport", ["auto", in_cluster("tcp"), "zmq"])
def test_bfloat16(crews, transport):
    crews[transport].run(sweeps.run_bfloat16)


def test_every_float16(crews, transport):
    crews[transport].run(sweeps.run_every_half, np.dtype(np.float16))


@pytest.mark.parametrize("size", [2, in_cluster(3)])
def test_without_vector_instructions(size):
    crew = Crew(size, "auto", COLLECTIVES_VECTORS=0)
    crew.run(sweeps.require_no_vectors)
    for sweep in sweeps.SWEEPS:
        crew.run(sweeps.run, sweep, seed=1)
    crew.run(sweeps.run_every_half, np.dtype(np.float16))
    crew.run(sweeps.run_bfloat16)
    crew.dismiss()


@on_slow_transports_in_cluster
def test_ten_ranks_use_trees(transport):
    crew = Crew(10, transport)
    for sweep in ("roots_and_shapes", "algorithm_edges"):
        crew.run(sweeps.run, sweep, seed=0)
    crew.dismiss()


@pytest.mark.cluster
def test_twenty_ranks_relay_small_blocks():
    crew = Crew(20, "auto")
    for sweep in ("roots_and_shapes", "algorithm_edges"):
        crew.run(sweeps.run, sweep, seed=0)
    crew.dismiss()


@pytest.mark.parametrize("hosts", [(0, 0, 1), (0, 1, 1), (0, 1, 0)], ids=str)
def test_schedules_for_several_hosts(crews, transport, hosts):
    crews[transport].run(sweeps.run_as_if_on, hosts)


@pytest.mark.parametrize("dtype", "efdgFDG")
def test_the_data_shows_a_wrong_fold(dtype):
    dtype = np.dtype(dtype)
    inputs = [data.values(dtype, (2000,), seed) for seed in range(4)]
    with np.errstate(all="ignore"):
        # Half floats go wrong by rounding at every step, and the others by a change of order.
        wrong = sum(inputs[1:], inputs[0]) if model.is_half(dtype) else model.fold(inputs[::-1], "sum")
    with pytest.raises(AssertionError, match="wrong, from index"):
        model.assert_same(wrong, model.fold(inputs, "sum"), "sum")
