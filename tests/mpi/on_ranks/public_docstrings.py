"""The docstrings of the public names. Ranks 0 and 1 run the examples, with the names that docs/mpi4py.md lists."""

import doctest
import inspect
import re
import tempfile
from contextlib import ExitStack
from enum import Enum

import numpy as np
import pytest
from mpi4py import MPI


def public():
    """By name, each class, function, method and property, but for those that come from Python or numpy."""
    for name, thing in vars(MPI).items():
        if name.startswith("_") or not (inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismethod(thing)):
            continue
        if thing.__module__.startswith("collectives"):
            yield name, thing
        for owner in thing.__mro__ if inspect.isclass(thing) else ():
            for key in vars(owner) if owner.__module__.startswith("collectives") else ():
                member = getattr(thing, key) if not key.startswith("_") else None
                if inspect.isroutine(member) or isinstance(member, property):
                    yield f"{name}.{key}", member


def parameters(thing):
    if inspect.isclass(thing):
        if issubclass(thing, Enum):
            return []
        if hasattr(thing, "_family"):
            return [thing._family.__name__.lower()]
        thing = thing.__new__ if thing is MPI.buffer else thing.__init__
    return [name for name in inspect.signature(thing).parameters if name not in ("self", "cls")]


def test_each_has_an_example_and_names_its_parameters():
    things, faults = dict(public()), []
    assert {"Comm", "Finalize", "Attach_buffer", "Cartcomm.Iallreduce", "File.Iread_all", "Win.flavor"} <= set(things)
    for name, thing in {id(getattr(each, "__func__", each)): (name, each) for name, each in things.items()}.values():
        text, _, example = (thing.__doc__ or "").partition(">>>")
        if not text.strip():
            faults.append(f"{name} has no docstring")
        elif text.startswith("Not supported") and inspect.isroutine(thing):
            with pytest.raises(NotImplementedError):
                thing()
        elif not isinstance(thing, property):
            faults += [] if example else [f"{name} has no example"]
            faults += [f"{name} does not name {each}" for each in parameters(thing) if f"`{each}`" not in text]
    assert not faults, "\n".join(faults)


def names_for(source, pair, path, stack):
    """The dearer names are made only for an example that has them."""
    used, comm = set(re.findall(r"\w+", source)), pair
    if used & {"comm", "graph", "file", "win"}:
        stack.callback((comm := pair.Dup()).Free)
    names = {"MPI": MPI, "np": np, "comm": comm, "peer": 1 - comm.rank, "path": path}
    names |= {"x": np.array([1, 2]), "y": np.zeros(2, int), "z": np.zeros(4, int)}
    if "graph" in used:
        names["graph"] = comm.Create_graph([1, 2], [1, 0])
    if used & {"file", "path"}:
        if comm.rank == 0:
            np.arange(10, 14).tofile(path)
        names["file"] = MPI.File.Open(comm, path, MPI.MODE_RDWR)
    if "win" in used:
        names["win"] = MPI.Win.Allocate(16, 8, comm=comm)
        np.frombuffer(names["win"].tomemory(), int)[:] = 10, 11
        comm.Barrier()
    for name in ("graph", "file", "win"):
        if name in names:
            stack.callback(names[name].free)
    return names


def test_each_example_shows_what_happens(comm):
    pair = comm.Split(0 if comm.rank < 2 else MPI.UNDEFINED)
    report = []
    with ExitStack() as outer:
        if pair:
            folder = outer.enter_context(tempfile.TemporaryDirectory()) if pair.rank == 0 else None
            path = f"{pair.bcast(folder)}/numbers"
            for doc, name in {
                thing.__doc__: name for name, thing in public() if ">>>" in (thing.__doc__ or "")
            }.items():
                examples = doctest.DocTestParser().get_examples(doc)
                with ExitStack() as stack:
                    names = names_for("".join(example.source for example in examples), pair, path, stack)
                    test = doctest.DocTest(examples, names, name, None, None, None)
                    doctest.DocTestRunner(verbose=False).run(test, out=report.append)
        reports = comm.allgather("".join(report))
    assert not any(reports), "".join(reports)
