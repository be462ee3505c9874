"""Runs the tests in `ranks/`, the examples and whole programs as real jobs."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, environment, succeed

RANKS = Path(__file__).parent / "ranks"
EXAMPLES = ROOT / "docs" / "examples"
PYTEST = ("-m", "pytest", "-xq", "-p", "no:cacheprovider")
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.mark.cluster
@pytest.mark.parametrize("transport", ["tcp", "zmq"])
def test_reference_cases_on_other_transports(transport):
    job = succeed("-n", 4, "--transport", transport, *PYTEST, RANKS / "reference_cases.py", env=NO_PLUGINS)
    assert job.stdout.count("15 passed") == 4


@pytest.mark.cluster
def test_reference_cases_under_the_name_mindspore(program):
    path = program((RANKS / "reference_cases.py").read_text().replace("collectives", "mindspore"))
    job = succeed("-n", 4, "--as", "mindspore", *PYTEST, path, env=NO_PLUGINS, cwd=path.parent)
    assert job.stdout.count("15 passed") == 4


def test_all_that_runs_on_four_ranks():
    names = ("primitives.py", "groups.py", "transfers.py", "distributed.py", "reference_cases.py")
    files = [RANKS / name for name in names]  # the last leaves graph mode on
    assert succeed("-n", 4, *PYTEST, *files, env=NO_PLUGINS).stdout.count(" passed") == 4


@pytest.mark.cluster
def test_placement():
    roles = ["--role", "MS_WORKER=2", "--role", "MS_SERVER=2", "--role", "MS_PSERVER=1"]
    assert succeed(*roles, *PYTEST, RANKS / "placement.py", env=NO_PLUGINS).stdout.count(" passed") == 5


@pytest.mark.parametrize(
    ("example", "options", "words"),
    [
        ("gather.py", "-n 4", "[4. 4. 4.]]"),
        ("stencil.py", "-n 4", "equal those of one process"),
        ("parameter_servers.py", "--role MS_WORKER=1 --role MS_SERVER=2", "equal those of one process"),
    ],
)
@pytest.mark.cluster
def test_examples(example, options, words):
    assert words in succeed(*options.split(), EXAMPLES / example).stdout


def test_a_script_for_msrun_and_the_docstrings(program, tmp_path):
    path = program("""
        import os
        import runpy
        import sys
        from datetime import timedelta
        import pytest
        import mindspore as ms
        import mindspore.mint.distributed as dist
        from mindspore.common.api import _pynative_executor
        from mindspore.ops.communication import all_reduce

        rank, size = int(os.environ["RANK_ID"]), int(os.environ["RANK_SIZE"])
        ms.set_device("CPU", int(os.environ["DEVICE_ID"]))
        ms.set_context(save_graphs=True, save_graphs_path="graphs")
        with pytest.warns(UserWarning, match="call init"):
            assert dist.is_available() and not dist.is_initialized() and dist.get_rank() == -1
        with pytest.raises(ValueError, match="world_size is 3, but"):
            dist.init_process_group(world_size=3)
        with pytest.warns(UserWarning, match="no use for init_method"):
            dist.init_process_group(init_method="tcp://127.0.0.1:1", world_size=size, rank=rank)
        for _ in range(2):
            dist.init_process_group(timeout=timedelta(minutes=1), world_size=size, rank=rank)
            assert dist.is_initialized() and ms.init().timeout == 60
            x = ms.mint.ones(2)
            all_reduce(x, async_op=True)
            _pynative_executor.sync()
            assert ms.mint.equal(ms.jit(ms.ops.AllReduce())(x), ms.tensor([4.0, 4.0]))
            dist.destroy_process_group()
            assert not dist.is_initialized()
            with pytest.raises(RuntimeError, match="has been destroyed"):
                dist.barrier()

        ms.set_context(save_graphs=False)
        runpy.run_path(sys.argv[1])
    """)
    job = succeed("-n", 2, "--as", "mindspore", path, RANKS / "docstrings.py", cwd=tmp_path)
    assert job.stdout.count("docstrings are complete and true") == 2
    assert "= AllReduce(Input_0" in (tmp_path / "graphs/rank_1/graph_0.ir").read_text()
    assert (tmp_path / "graphs/rank_0/graph_1.dot").read_text().startswith("digraph")


def test_before_init(program):
    path = program("""
        from collectives import communication, float32, jit, ops
        from collectives.graph import Graph, attach_group_ranks

        graph = Graph()
        graph.add("AllReduce", shape=(1,), dtype=float32, attrs={"group": "unheard of"})
        assert attach_group_ranks(graph).nodes[0].attrs == {"group": "unheard of"}
        for early in (communication.get_rank, ops.Barrier(), jit(lambda: ops.Add().place("MS_WORKER", 0)(1, 2))):
            try:
                early()
            except RuntimeError as error:
                print(error)
    """)
    assert subprocess.check_output([sys.executable, path], env=environment(), text=True).count("call init()") == 3


def test_init_loads_no_operators_and_a_pass_needs_no_other_import(program):
    path = program("""
        import sys
        import collectives

        collectives.init()
        assert "collectives._operators" not in sys.modules

        from collectives.graph import Graph, attach_group_ranks

        graph = Graph()
        for op in ("AllReduce", "Receive"):
            graph.add(op, shape=(1,), dtype="float32")
        assert [node.attrs for node in attach_group_ranks(graph).nodes] == [{"group_rank_ids": [0]}] * 2
    """)
    succeed("-n", 1, path)


def test_the_alias_hides_a_real_mindspore_and_says_what_it_lacks(program):
    program("raise SystemExit('the real one was loaded')", "mindspore.py")
    program("VALUE = 7", "beside.py")
    path = program("""
        import sys
        import pytest
        import mindspore.ops.operations._inner_ops as inner
        import mindspore as ms
        from mindspore.common import dtype as mstype
        import collectives.ops.operations._inner_ops
        import beside

        assert (__name__, sys.argv[1:], beside.VALUE) == ("__main__", ["-m", "x"], 7)
        assert ms is collectives and inner is collectives.ops.operations._inner_ops
        assert mstype.float32 is ms.float32 and not hasattr(ms, "Model")
        for kind, name, source in [
            (ImportError, "mindspore.dataset", "import mindspore.dataset.vision"),
            (ImportError, "mindspore.Model", "from mindspore import Model"),
            (ImportError, "mindspore.nn.Dense", "from mindspore.nn import Cell, Dense"),
            (ImportError, "mindspore.ops.functional", "from mindspore.ops import functional"),
            (AttributeError, "mindspore.ops.Conv2D", "ms.ops.Conv2D"),
            (AttributeError, "mindspore.grad", "ms.grad"),
        ]:
            with pytest.raises(kind, match=f"{name} is not available.*does not implement"):
                exec(source)
    """)
    succeed("-n", 1, "--as", "mindspore", path, "-m", "x")
