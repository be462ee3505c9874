"""The functions of `mint.distributed` and `ops.communication`, which write into their arguments and take world ranks.

Each checks its arguments and names a communication primitive, which `delivery` runs.
"""
