"""The C compiles cleanly everywhere, and its parser survives a fuzzer."""

import os
import re

import pytest

from tests.engine.native.builds import FLAGS, NATIVE, compile_extension, run, sources
from tests.jobs import ROOT

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

FUZZ_RUNS = int(os.environ.get("FUZZ_RUNS", 30_000))


@pytest.mark.parametrize("compiler", ["gcc", "clang", "aarch64-linux-gnu-gcc"])
def test_it_compiles_without_a_warning(compiler, tmp_path):
    compile_extension(compiler, tmp_path / "native.so", "-Wall", "-Wextra", "-Werror")
    machine = int.from_bytes((tmp_path / "native.so").read_bytes()[18:20], "little")
    assert (machine == 183) == (compiler.startswith("aarch64") or os.uname().machine == "aarch64")


def test_no_frames_crash_it_hang_it_or_make_it_allocate_without_bound(tmp_path):
    without_python = [source for source in sources() if "binding.h" not in source.read_text()]
    sanitizers = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-O1", "-g"]
    target, fuzzer = ROOT / "tests/engine/native/fuzz_frames.c", tmp_path / "fuzzer"
    run("clang", *FLAGS, *sanitizers, "-I", ROOT / NATIVE, target, *without_python, "-o", fuzzer)
    limits = ["-malloc_limit_mb=8", "-timeout=10", "-max_len=600", "-len_control=0"]
    report = run(fuzzer, "-seed=1", f"-runs={FUZZ_RUNS}", *limits, cwd=tmp_path, timeout=1100).stderr
    edges = int(re.findall(r"cov: (\d+)", report)[-1])
    assert edges > 500, "the inputs no longer get past the first checks"
