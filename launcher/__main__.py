"""The command line: `collectives COMMAND ...`, also as `python -m collectives` or `python -m launcher`."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from collectives import __version__

from ._errors import USAGE, LaunchError, refusal

# Each command is a module with `main(arguments) -> exit status`, loaded on use.
_COMMANDS = {
    "run": ("._commands.run", "start a program on several ranks"),
    "bench": ("._commands.bench", "measure latency and bandwidth on this machine or a cluster"),
}

_HELP = "\n".join(
    [
        "usage: collectives COMMAND [options]\n\ncommands:",
        *(f"  {name:<12}{summary}" for name, (_, summary) in _COMMANDS.items()),
        "\noptions:\n  -h, --help  show this text; `collectives COMMAND --help` shows a command's options",
        "  --version   show the version\n\nexample:\n  collectives run -n 4 train.py --lr 0.1",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    try:
        if command in _COMMANDS:
            import_module("collectives._control")  # it refuses Windows, before a missing module of Unix can
            return int(import_module(_COMMANDS[command][0], __package__).main(rest))
        if command not in ("-h", "--help", "--version"):
            problem = f"there is no command {command!r}" if command else "a command is needed"
            raise LaunchError(f"{problem}\n\n{_HELP}", USAGE)
        print(f"collectives {__version__}" if command == "--version" else _HELP, flush=True)
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain when it flushes at exit
        return 128 + signal.SIGPIPE
    except ImportError as error:
        if sys.platform == "win32":
            print(error, file=sys.stderr)
            return 1
        raise
    except (LaunchError, OSError) as error:
        print(f"collectives: {refusal(error)}", file=sys.stderr)
        return refusal(error).status


if __name__ == "__main__":
    sys.exit(main())
