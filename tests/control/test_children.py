"""A rank's children are not ranks, and cannot harm the job."""

from tests.jobs import succeed


def test_a_forked_child_cannot_use_the_groups_and_leaves_them_working(program, transport):
    source = """
        import os, sys, warnings, collectives
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python's own, from 3.12 on
        world = collectives.init()
        group = world.split(0)
        if os.fork() == 0:
            try:
                group.barrier()
            except RuntimeError:
                sys.exit(0)
            sys.exit(5)
        assert os.wait()[1] == 0
        print(group.all_reduce(1), world.all_reduce(2))
        group.close()
    """
    job = succeed("-n", 2, "--transport", transport, program(source))
    assert (job.stdout, job.stderr) == ("2 4\n2 4\n", "")


def test_a_child_that_calls_init_never_takes_the_rank(program):
    source = """
        import os, subprocess, sys, collectives
        untouched = dict(os.environ)
        world = collectives.init()
        command = [sys.executable, "-c", "import collectives; collectives.init()"]
        for variables in [os.environ, untouched] if world.rank else []:
            child = subprocess.run(command, env=variables, capture_output=True, text=True)
            assert child.returncode == 1
        if world.rank:
            assert "rank 1 of this job is already taken" in child.stderr
        print(world.all_reduce(1))
    """
    job = succeed("-n", 2, program(source))
    assert (job.stdout, job.stderr) == ("2\n2\n", "")
