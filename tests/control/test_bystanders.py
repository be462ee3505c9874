"""Threads and processes beside a rank: they hide no deadlock, and cause no false alarm."""

import re
import sys

import pytest

from tests.jobs import launch, succeed

IDLE_THREADS = """
    import multiprocessing
    multiprocessing.set_start_method("fork")  # for pools at the top of a script
    import concurrent.futures, io, multiprocessing.pool, threading, time, rich.console, rich.progress, collectives
    world = collectives.init()
    processes = concurrent.futures.ProcessPoolExecutor(1)
    threads, pool = concurrent.futures.ThreadPoolExecutor(2), multiprocessing.pool.ThreadPool(2)
    assert processes.submit(abs, -1).result() == threads.submit(abs, -1).result() == pool.apply(abs, [-1])
    rich.progress.Progress(console=rich.console.Console(file=io.StringIO(), force_terminal=True)).start()
"""


def test_idle_threads_do_not_stop_the_proof_of_a_large_deadlock(program):
    ending = "    collectives.wait_all([world.irecv(1 - world.rank, tag) for tag in range(20_000)])"
    job = launch("-n", 2, program(IDLE_THREADS + ending), timeout=30)
    assert job.returncode == 1 and job.stderr.startswith("DeadlockError"), job.stderr
    assert job.stderr.count("with 19,992 more requests pending") == 2 and len(job.stderr.splitlines()) < 25


@pytest.mark.cluster
def test_a_pool_with_work_or_a_thread_named_like_ours_raises_no_alarm(program, transport):
    ending = """
    for dest in range(2):
        def answer(*_):
            world.send(1, dest)
        for start in [
            lambda: threads.submit(time.sleep, 1.2).add_done_callback(answer),
            lambda: processes.submit(time.sleep, 1.2).add_done_callback(answer),
            lambda: pool.apply_async(time.sleep, [1.2], callback=answer),
            lambda: threading.Thread(target=lambda: answer(time.sleep(1.2)), name="collectives-mine").start(),
        ]:
            if world.rank == 0:
                start()
            if world.rank == dest:
                world.recv(0)
            world.barrier()
    pool.close()
    """
    assert succeed("-n", 2, "--transport", transport, program(IDLE_THREADS + ending)).stderr == ""


@pytest.mark.parametrize("transport", ["auto", *(pytest.param(t, marks=pytest.mark.cluster) for t in ("tcp", "zmq"))])
def test_daemon_threads_end_quietly_with_the_program(program, transport):
    source = """
        import atexit, threading, time, collectives
        atexit.register(time.sleep, 0.1)  # after the library's own, so that the threads have time to complain
        world = collectives.init()
        for listen in [lambda: world.recv(tag=5), lambda: world.irecv(world.rank, 6).wait()]:
            threading.Thread(target=listen, daemon=True).start()
        time.sleep(0.1)
        world.barrier()
    """
    assert succeed("-n", 2, "--transport", transport, program(source)).stderr == ""


@pytest.mark.parametrize("method", ["forkserver", pytest.param("spawn", marks=pytest.mark.cluster)])
def test_a_worker_that_imports_the_script_knows_its_rank_and_cannot_communicate(program, method):
    source = f"""
        import multiprocessing, collectives
        world = collectives.init()

        def work():
            try:
                world.barrier()
            except RuntimeError as error:
                return world.rank, world.size, world.ranks, str(error)

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                *place, refusal = pool.apply_async(work).get(30)
            assert place == [world.rank, 2, (0, 1)] and "only the rank itself" in refusal
            world.barrier()
    """
    assert succeed("-n", 2, program(source)).stderr == ""


@pytest.mark.cluster
def test_a_second_program_in_a_rank_is_told_so():
    python = f"{sys.executable} -c 'import collectives; collectives.init()'"
    job = launch("-n", 2, "sh", "-c", f"{python}; {python}")
    assert job.returncode == 1 and "has already run a program" in job.stderr, job.stderr


@pytest.mark.cluster
def test_the_collector_may_close_groups_on_any_thread(program, transport):
    source = """
        import gc, weakref, collectives
        world = collectives.init()
        gc.set_threshold(20, 1, 1000)

        class Worker:
            def __init__(self):
                self.group, self.cycle = world.subgroup(range(world.size)), self
                self.stop = self.group.irecv(tag=9)
                weakref.finalize(self, self.group.close)

        for _ in range(500):
            worker = Worker()
            assert worker.group.all_reduce(1) == 2
    """
    assert succeed("-n", 2, "--transport", transport, program(source)).stderr == ""


@pytest.mark.cluster
def test_a_thread_that_alone_stops_the_proof_is_named(program):
    source = """
        import threading, time, collectives
        world = collectives.init()
        if world.rank == 0:
            threading.Thread(target=lambda: (time.sleep(11), world.send(1, 1)), name="feeder").start()
        world.recv(1 - world.rank)
        if world.rank == 1:
            world.send(0, 0)
    """
    assert re.search(r"unless thread feeder of rank 0 ends it\.\n$", succeed("-n", 2, program(source)).stderr)


@pytest.mark.cluster
def test_a_main_thread_that_only_waits_for_deadlocked_ones_is_named(program):
    """Rank 2 has such a thread too, but its main thread sleeps with a limit, and so is on its way to send.

    On rank 3, the main thread waits for one that is on its way too.
    """
    source = """
        import signal, threading, collectives
        from concurrent.futures import ThreadPoolExecutor
        world = collectives.init()
        if world.rank == 0:
            signal.signal(signal.SIGALRM, lambda *_: world.send(0, 1))
            signal.alarm(12)
            ThreadPoolExecutor().submit(world.recv, 1).result()
        elif world.rank == 1:
            (thread := threading.Thread(target=lambda: world.send(world.recv(0), 0))).start()
            thread.join()
        elif world.rank == 2:
            threading.Thread(target=world.recv, args=[2]).start()
            threading.Event().wait(11)
            world.send(0, 2)
        else:
            threading.Thread(target=world.recv, args=[3]).start()
            ThreadPoolExecutor().submit(threading.Event().wait, 11).result()
            world.send(0, 3)
    """
    stderr = succeed("-n", 4, program(source)).stderr
    assert stderr.endswith("unless thread MainThread of ranks 0, 1 ends it.\n"), stderr
