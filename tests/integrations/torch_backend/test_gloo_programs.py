"""Programs that were written for gloo, under `--as gloo`, beside the same programs on gloo itself."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.jobs import COMMAND
from tests.suites import in_soak

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]

PROGRAMS = Path(__file__).with_name("programs")
OFFLINE = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1}
# These expect gloo's very words in an error. We raise it at the same point, in ours.
GLOOS_WORDING = {
    *(f"test_barrier_timeout_{group}" for group in ("global", "group", "full_group")),
    *(f"test_monitored_barrier_{case}" for case in ("gloo", "gloo_subgroup", "gloo_rank_0_timeout")),
    *(f"test_monitored_barrier_{case}" for case in ("failure_order", "wait_all_ranks")),
}


def run(hosts, ranks, *arguments, **options):
    return hosts.succeed("h0", *COMMAND, "run", "-n", ranks, *arguments, env=OFFLINE, **options)


def test_spawned_ranks_get_our_backend_under_the_names_that_gloo_has(hosts, tmp_path_factory):
    def names(*flags):
        return run(hosts, 1, *flags, PROGRAMS / "unedited.py", tmp_path_factory.mktemp("stores")).stdout

    on_gloo = names()
    assert on_gloo.count("torch ") == 3
    assert names("--as", "gloo") == on_gloo.replace("torch ", "collectives ")


def test_another_launcher_may_run_as_the_only_rank(hosts, program):
    path = program("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        print(type(dist.group.WORLD).__module__.partition(".")[0], total.item())
    """)
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2)
    assert run(hosts, 1, "--as", "gloo", *torchrun, path).stdout.count("collectives") == 2


def test_the_flag_does_not_load_torch(hosts):
    run(hosts, 1, "--as", "gloo", sys.executable, "-c", "import sys; assert not {'torch', 'numpy'} & {*sys.modules}")


@pytest.mark.parametrize("stack", ["lightning", in_soak("accelerate"), in_soak("trainer")])
def test_a_training_stack_reaches_the_weights_that_it_does_on_gloo(hosts, tmp_path_factory, stack):
    def train(*flags):
        run(hosts, 2, *flags, PROGRAMS / "stacks.py", stack, folder := tmp_path_factory.mktemp(stack), timeout=180)
        return json.loads((folder / "weights.json").read_text())

    (ours, weights), (theirs, gloos_weights) = train("--as", "gloo"), train()
    assert (ours, theirs) == ("collectives", "torch")
    np.testing.assert_allclose(weights, gloos_weights, rtol=1e-5, atol=1e-6)


@pytest.mark.soak
@pytest.mark.timeout(1500)
def test_torchs_own_tests(hosts):
    job = run(hosts, 1, "--as", "gloo", PROGRAMS / "torchs_own_tests.py", timeout=1400)
    outcomes = json.loads(job.stdout.splitlines()[-1])
    assert set(outcomes["failed"]) == GLOOS_WORDING
    assert all(re.search(r"does not match .*beyond the limit", text) for text in outcomes["failed"].values())
    assert len(outcomes["passed"]) == 104
