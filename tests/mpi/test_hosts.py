import pytest

from tests.cluster.launchers import Launchers


@pytest.mark.cluster
def test_windows_and_files_across_hosts(hosts, request, program, tmp_path):
    source = """
        import sys
        import numpy as np, pytest
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        assert comm.Split_type(MPI.COMM_TYPE_SHARED).allgather(comm.rank) == ([2] if comm.rank == 2 else [0, 1])
        with pytest.raises(MPI.Exception, match="not all on one host"):
            MPI.Win.Allocate_shared(8, comm=comm)

        win = MPI.Win.Allocate(8, comm=comm)
        with pytest.raises(NotImplementedError, match="Win.Lock"):
            win.Lock_all()
        win.Fence(), win.Accumulate(np.ones(1), 0), win.Fence()

        file = MPI.File.Open(comm, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_WRONLY)
        file.Write_shared(str(comm.rank).encode()), file.Close()
        print("holds", np.frombuffer(win.tomemory())[0])
    """
    (folder := tmp_path / "results").mkdir()
    launchers = Launchers(hosts, request.getfixturevalue)
    job = launchers.run("flags", program(source), folder / "data", counts=(2, 1), options=["--as", "mpi4py"])
    assert job.lines("holds") == ["0.0", "0.0", "3.0"]
    assert [sorted(path.read_text()) for path in folder.iterdir()] == [["0", "1", "2"]]
