from mpipool import MPIExecutor

with MPIExecutor() as pool:
    pool.workers_exit()
    squares = list(pool.map(lambda x: x * x, range(50)))
    assert squares == [x * x for x in range(50)]
    print("result", sum(squares))
