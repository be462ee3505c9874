"""Deals the cases of one test to the suites: `make test`, `make test-cluster` and `make soak`."""

import pytest


def in_cluster(*values):
    return pytest.param(*values, marks=pytest.mark.cluster)


def in_soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


on_slow_transports_in_cluster = pytest.mark.parametrize("transport", ["auto", in_cluster("tcp"), in_cluster("zmq")])
