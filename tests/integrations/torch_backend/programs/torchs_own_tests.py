"""Runs torch's `distributed_test` for gloo on 3 ranks, from the installed wheel. Arguments select tests by name.

The last line of output is JSON: the tests that passed, and the errors of those that failed.
"""

import json
import multiprocessing
import os
import sys
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", INIT_METHOD="file://")  # each test gets a file of its own

import torch._dynamo
import torch.distributed.optim  # noqa: F401  (these two would take each rank seconds to load)
from torch.testing._internal import common_distributed

common_distributed.skip_if_small_worldsize = common_distributed.skip_if_odd_worldsize = lambda test: test

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class OnThreeRanks(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        del os.environ["INIT_METHOD"]
        super().setUp()
        distributed_test.INIT_METHOD = os.environ["INIT_METHOD"]
        self._start_processes(multiprocessing.get_context("fork").Process)


class Outcomes(unittest.TextTestResult):
    passed = ()

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed += (test._testMethodName,)


names = unittest.defaultTestLoader.getTestCaseNames(OnThreeRanks)
chosen = [name for name in names if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
result = unittest.TextTestRunner(verbosity=2, resultclass=Outcomes).run(unittest.TestSuite(map(OnThreeRanks, chosen)))
failed = {test._testMethodName: text for test, text in result.errors + result.failures}
print(json.dumps({"passed": result.passed, "failed": failed}))
