"""A script for 2 ranks. It checks the docstring of each public callable of the layer, and runs its example."""

import doctest
import inspect
import re
import sys

import numpy as np

import collectives
from collectives import Parameter, Tensor, common, communication, context, graph, jit, mint, nn, ops
from collectives._operators.basics.context import settings
from collectives._operators.communication.transfer import Communication, Handle
from collectives._operators.distributed.out_of_place import _is_in_place
from collectives.communication import comm_func
from collectives.mint import distributed as dist

HOOKS = {"rule", "rule_in", "result_dtype", "reduce"}  # methods that only the layer calls
SAID_ONCE = {"group", "async_op"}  # a module or `Communication` may explain these for all its callables


def members(owner):
    return [(name, value) for name, value in inspect.getmembers(owner) if not name.startswith("_")]


def exported(module):
    """The classes and functions of a public module and of those below it, each with the module's docstring."""
    for name, value in members(module):
        if inspect.ismodule(value) and value.__name__ == f"{module.__name__}.{name}":
            yield from exported(value)
        elif callable(value) and name in vars(module).get("__all__", [name]):
            yield value, (f"{module.__name__}.{name}", module.__doc__)


def parameters(thing):
    """Those of a function or a constructor, and for a primitive also those of its call."""
    functions = [thing.__init__ if inspect.isfunction(thing.__init__) else thing]
    if thing is Handle:  # users do not make one
        functions = []
    elif inspect.isclass(thing) and ops.Primitive in thing.__mro__[1:]:
        functions.append(thing.rule_in if issubclass(thing, Communication) else thing.rule)
    names = {name for function in functions for name in inspect.signature(function).parameters}
    return {name for name in names - {"self", "members"} if not name.startswith("_")}


def faults_of(thing, name, shared):
    text = thing.__doc__ or ""
    prose = text.partition(">>>")[0]
    if not prose.strip() or ">>>" not in text:
        yield f"{name} lacks a docstring or an example"
        return
    if inspect.isclass(thing) and issubclass(thing, Communication):
        shared = Communication.__doc__
    for parameter in sorted(parameters(thing)):
        if not re.search(f"`{parameter}[`=]", prose + shared if parameter in SAID_ONCE else prose):
            yield f"{name} does not mention `{parameter}`"

    names = AT_HAND | {"x": Tensor([3, 4] if rank else [1, 2])}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    for example in test.examples:
        if example.source.endswith(f"# on rank {1 - rank}\n"):
            example.want, example.options = "...", {doctest.ELLIPSIS: True}
    before, report = (dict(settings), dict(_is_in_place)), []
    doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    yield from report
    if (settings, _is_in_place) != before:
        yield f"the example of {name} leaves a setting changed"
    common.api._pynative_executor.sync()
    communication.release()


communication.init()
rank = communication.get_rank()
AT_HAND = {  # as docs/operators.md lists them
    **{module.__name__.rpartition(".")[2]: module for module in (communication, context, graph, mint, nn, ops)},
    **{"np": np, "collectives": collectives, "Tensor": Tensor, "Parameter": Parameter, "jit": jit},
    **{"comm_func": comm_func, "dist": dist, "rank": rank, "peer": 1 - rank},
}

public = {Handle: ("Handle", ""), common.api._pynative_executor.sync: ("_pynative_executor.sync", "")}
for module in (common, communication, context, graph, mint, nn, ops):
    for thing, place in exported(module):
        public.setdefault(thing, place)
assert {Tensor, jit, collectives.tensor, comm_func.send, dist.send, ops.communication.send, ops.Send} <= set(public)

faults = []
for owner in list(filter(inspect.isclass, public)):
    for name, value in members(owner):
        if isinstance(value, property) or name in HOOKS:
            if not inspect.getdoc(value):
                faults.append(f"{owner.__name__}.{name} lacks a docstring")
        elif inspect.isfunction(value):
            public.setdefault(value, (f"{owner.__name__}.{name}", ""))
for thing, (name, shared) in public.items():
    faults += faults_of(thing, name, shared)
if faults:
    sys.exit("\n".join(faults))
print(f"{len(public)} docstrings are complete and true")
