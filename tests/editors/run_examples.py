"""Runs the example in each public docstring, on 2 ranks. The line above an example says whose output it shows."""

import doctest
import inspect
import re
import sys

import numpy as np

import collectives
from tests.editors.public import PUBLIC

world = collectives.init()
failed = 0
for name, thing in PUBLIC.items():
    text = inspect.getdoc(thing)
    heading = re.search(r"(On each of 2 ranks|On rank (\d) of 2|In a script or a notebook):\n +>>>", text)
    if heading[1].startswith("On") or world.rank == 0:
        names = {"collectives": collectives, "np": np, "world": world}
        test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
        if heading[2] not in (None, str(world.rank)):
            for example in test.examples:
                example.want, example.options = "...", {doctest.ELLIPSIS: True}
        failed += doctest.DocTestRunner().run(test).failed
    world.barrier()
sys.exit(failed)
