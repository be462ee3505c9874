"""`collectives bench`. Nothing here depends on how fast a call is."""

import json
import subprocess

import numpy as np
import pytest

from collectives._bench.calls import CALLS
from collectives._bench.timing import WrongResultError, measure
from launcher.__main__ import main
from tests.jobs import COMMAND, environment

QUICK = ("--seconds", "0.0001")


def bench(*arguments, **options):
    command = [*COMMAND, "bench", *map(str, arguments)]
    options |= {"env": environment(), "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, timeout=90, **options)


@pytest.mark.cluster
def test_every_call_gets_a_row_and_the_bandwidths_of_nccl_tests(tmp_path):
    done = bench("-n", 3, "--sizes", "1k,1200", *QUICK, "--json", tmp_path / "b.json", "--plot", tmp_path / "b.png")
    assert done.returncode == 0, done.stderr
    written = json.loads((tmp_path / "b.json").read_text())
    assert (written["ranks"], written["hosts"], written["dtype"]) == (3, 1, "float32")

    factors = {"all_reduce": 4 / 3, "broadcast": 1, "reduce": 1, "sendrecv": 1}
    rows = done.stdout.splitlines()[2:]
    for row, result in zip(rows, written["results"], strict=True):
        assert row.split()[0] == result["call"] and row.endswith("correct")
        rate = result["bytes"] / result["latency_us"] / 1000
        assert result["algbw_gb_per_s"] == pytest.approx(rate)
        assert result["busbw_gb_per_s"] == pytest.approx(rate * factors.get(result["call"], 2 / 3))
    sizes = {call: [result["bytes"] for result in written["results"] if result["call"] == call] for call in CALLS}
    assert sizes == {call: [0] if call == "barrier" else [1024 if call in factors else 1020, 1200] for call in CALLS}
    assert f"[{len(rows)}/{len(rows)}] barrier" in done.stderr
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_json_without_a_file_is_all_of_the_output_whatever_lies_in_the_folder(program, tmp_path):
    program("print('the statistics of the user')", "statistics.py")
    flags = "--json", "--transport", "zmq", "--calls", "all_reduce", "--sizes", 2, "--dtype", "bfloat16"
    done = bench(*flags, *QUICK, cwd=tmp_path)
    written = json.loads(done.stdout)
    assert (written["ranks"], written["transport"], written["results"][0]["bytes"]) == (2, "zmq", 2)


def test_a_file_that_cannot_be_written_is_refused_before_measuring(tmp_path):
    done = bench("--json", tmp_path / "missing/b.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--json: cannot write" in done.stderr.splitlines()[-1]
    assert done.stderr.count("cannot write") == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["--sizes", "0"], ["--sizes", "1T"], ["--sizes", "65G"], ["--calls", "sum"], ["--dtype", "object"], ["x.py"]],
)
def test_bad_options_are_named(capsys, arguments):
    assert main(["bench", *arguments]) == 2
    assert repr(arguments[-1]) in capsys.readouterr().err


def test_each_node_has_one_rank_by_default(capsys):
    assert main(["bench", "--nnodes", "3", "--dry-run"]) == 0
    assert capsys.readouterr().out.startswith("node 0 of 3: 1 rank,")


class OnlyRightAtFirst:
    """A library of one rank, whose result stops arriving."""

    rank, size, in_place, largest, barrier = 0, 1, False, float, list

    def bind(self, call, x, out):
        answers = [x]
        return lambda: answers and np.copyto(out, answers.pop())


def test_a_result_that_is_left_from_an_earlier_batch_does_not_pass():
    with pytest.raises(WrongResultError, match=r"all_reduce of int32\[4\] .* rank 0"):
        measure(OnlyRightAtFirst(), "all_reduce", 4, np.dtype("int32"), 0.001)
