import sys

import emcee
import numpy as np
from schwimmbad import MPIPool


def log_probability(x):
    return -0.5 * np.sum(x * x)


def chain(pool):
    np.random.seed(0)
    sampler = emcee.EnsembleSampler(8, 2, log_probability, pool=pool)
    sampler.run_mcmc(np.random.randn(8, 2), 30)
    return sampler.get_chain()


with MPIPool() as pool:
    if not pool.is_master():
        pool.wait()
        sys.exit(0)
    parallel = chain(pool)
assert (parallel == chain(None)).all()
print("result", parallel.sum())
