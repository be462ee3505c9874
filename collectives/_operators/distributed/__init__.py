"""The functions of `mint.distributed` and `ops.communication`, which write into their arguments and take world ranks.

Each checks its arguments, calls a communication primitive, and hands the result to `delivery`.
"""
