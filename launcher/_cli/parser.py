"""Reads a command line, which may be spelled as for mpirun or torchrun."""

import argparse
import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from collectives import __version__

from .._errors import USAGE, LaunchError
from .options import ENV, FLAGS, Flag, Options
from .spellings import MPICH_ENV, SPELLINGS, Part, join_parts, notice_on_program

_SPELLINGS = {name: spelling for spelling in SPELLINGS for name in spelling.names.split()}


class Parser(argparse.ArgumentParser):
    def __init__(self, usage: str, description: str) -> None:
        # With a width, argparse does not import shutil.
        formatter = partial(argparse.RawDescriptionHelpFormatter, width=118, max_help_position=34)
        super().__init__("collectives", usage, description, formatter_class=formatter, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"collectives {__version__}")

    def error(self, message: str) -> NoReturn:
        raise LaunchError(f"{message} (see --help)", USAGE)


def parse(parser: Parser, arguments: Sequence[str], sections: Mapping[str, Sequence[Flag]] = FLAGS) -> Options:
    """The flags' values, the `notices` to print, and in `program` every word from the first that is no flag's."""
    flags = [flag for section in sections.values() for flag in section]
    for title, section in sections.items():
        group = parser.add_argument_group(title)
        for flag in section:
            kind: dict[str, Any] = {"action": "store_true"}
            if flag.value:
                action = "append" if isinstance(flag.default, list) else "store"
                kind = {"action": action, "metavar": flag.value}
            text = flag.help % {"default": flag.default} + (f" [${flag.variable}]" if flag.variable else "")
            group.add_argument(flag.name, help=text, **kind)

    ours, ignored, program = _translate(arguments, {flag.name.lstrip("-"): flag for flag in flags})
    options = parser.parse_args([word for word in ours if isinstance(word, str)])
    options.program = program
    variables = {**os.environ, **dict(_value(ENV, options.env, {}))}
    for flag in flags:
        if flag.value:
            name = flag.name.lstrip("-").replace("-", "_")
            setattr(options, name, _value(flag, getattr(options, name), variables))
    try:
        ignored += join_parts([part for part in ours if isinstance(part, Part)], options)
    except ValueError as error:
        raise LaunchError(str(error), USAGE) from None
    if options.oversubscribe and options.hosts is None and options.hostfile is None:
        ignored.append("--oversubscribe")
    if options.rdzv_backend == "c10d" and options.rdzv_endpoint and options.node_rank is not None:
        options.node_rank = None  # as in torchrun, whose users often give every node the same
        ignored.append("--node-rank")
    notice = ignored and f"ignoring {', '.join(dict.fromkeys(ignored))}, which this job does not need."
    options.notices = list(filter(None, [notice, notice_on_program(program)]))
    return options


def _translate(arguments: Sequence[str], flags: Mapping[str, Flag]) -> tuple[list[str | Part], list[str], list[str]]:
    """The flags in our own spelling, those that have no effect here, and the program's words."""
    words = deque(arguments)
    ours: list[str | Part] = []
    ignored: list[str] = []
    while words and words[0].startswith("-") and words[0] != "--":
        word = words.popleft()
        given, equals, attached = word.partition("=")
        name = re.sub("^--?", "", given).replace("_", "-")
        if spelling := MPICH_ENV if given == "-env" else _SPELLINGS.get(name):
            values = [attached] if equals else []
            while words and len(values) < spelling.values:
                value = words.popleft()
                values += value.split("=", 1) if spelling.values == 2 and not values else [value]  # -genv NAME=VALUE
            if len(values) != spelling.values:
                raise LaunchError(f"{given} takes {('no value', 'a value', 'two values')[spelling.values]}", USAGE)
            try:
                translated = spelling.translate(*values)
            except ValueError as error:
                raise LaunchError(f"{' '.join([given, *values])} is not supported: {error}", USAGE) from None
            ours += translated or []
            ignored += [" ".join([given, *values[:1]])] * (translated is None)
        elif flag := flags.get(name):
            ours.append(flag.name + equals + attached)
            if flag.value and not equals and words:
                ours.append(words.popleft())
        elif word.startswith("-m"):
            ours.append("--module")
            if word != "-m":
                return ours, ignored, [word[2:], *words]
        elif re.fullmatch(r"-n[0-9]+|-h|--help|--version", word):
            ours.append(word)
        else:
            raise LaunchError(f"unrecognized arguments: {word} (see --help)", USAGE)
    return ours, ignored, list(words)


def _value(flag: Flag, given: str | list[str] | None, variables: Mapping[str, str]) -> Any:
    source = flag.name
    if given is None and variables.get(flag.variable):
        source, given = flag.variable, variables[flag.variable]
    try:
        if given is None:
            return flag.default
        return [flag.parse(text) for text in given] if isinstance(given, list) else flag.parse(given)
    except ValueError as error:
        raise LaunchError(f"{source}: {error}", USAGE) from None
