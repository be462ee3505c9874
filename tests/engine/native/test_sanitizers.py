"""The library's own tests, on an engine that is built with sanitizers."""

import pytest

from tests.engine.native.builds import copy_project, pytest_in, rebuild, run

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

# Sanitizers change what these measure: CPU time, and the memory that a process holds.
MEASURING = ["two_seconds_of_waiting", "held_back", "not_copied", "a_limit_forbids"]


def run_sanitized(folder, sanitizers, runtime, files):
    root = copy_project(folder)
    rebuild(root, "-O1", "-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all")
    library = run("gcc", f"-print-file-name={runtime}").stdout.strip()
    options = f"log_path={folder}/finding:detect_leaks=0:allocator_may_return_null=1:halt_on_error=1:die_after_fork=0"
    selection = " and ".join(f"not {word}" for word in ["zmq", *MEASURING])
    arguments = [*(f"tests/{name}.py" for name in files), "-k", selection, "--timeout=400"]
    settings = dict.fromkeys(["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"], options)
    # ThreadSanitizer cannot see the atomics with which these two, built without it, guard their memory.
    (folder / "suppressions").write_text("called_from_lib:libzmq\nrace:libzmq\nrace:libsodium\n")
    settings["TSAN_OPTIONS"] += f":suppressions={folder}/suppressions"
    done = pytest_in(root, *arguments, timeout=800, LD_PRELOAD=library, OPENBLAS_NUM_THREADS=1, **settings)
    findings = "\n".join(path.read_text() for path in folder.glob("finding*"))
    assert (done.returncode, findings) == (0, ""), f"{findings[:8000]}\n{done.stdout[-4000:]}\n{done.stderr[-2000:]}"


def test_no_bad_address_and_no_undefined_behaviour(tmp_path):
    files = [f"core/test_{name}" for name in ("bits", "arrays", "messages", "requests", "groups", "forwarding")]
    files += ["core/test_objects", "core/test_porting", "engine/test_waiting", "engine/test_segment", "mpi/test_jobs"]
    run_sanitized(tmp_path, "address,undefined", "libasan.so", files)


def test_no_data_race(tmp_path):
    run_sanitized(tmp_path, "thread", "libtsan.so", ["core/test_requests", "engine/test_waiting"])
