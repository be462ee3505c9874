"""Every message that travels on a connection. A last field named `data` goes as raw bytes, and the others as JSON."""

from typing import NamedTuple

# Of a connection itself


class Beat(NamedTuple):
    """A sign of life."""


class Suspending(NamedTuple):
    """The sender is about to be suspended, so its silence does not mean that it is lost."""


class Greeting(NamedTuple):
    """Opens a connection between two launchers, with a nonce."""

    data: bytes


# Orders to an agent


class Setup(NamedTuple):
    """What holds for every attempt. It comes from the agent's own launcher, and never over a bare network."""

    version: str
    command: list[str]
    script: str | None
    aliases: list[str]
    binds: bool  # each rank to a core
    token: str
    variables: dict[str, str]
    is_remote: bool  # ssh started the agent, so it inherits nothing
    directory: str | None
    terminals: list[tuple[int, int] | None]  # the rows and columns of stdout and of stderr, where they are terminals
    host_timeout: float
    interface: str | None
    ports: tuple[int, int] | None
    head: str  # the identity of the head's host
    peers: list[str]  # other hosts, whose routes show which of our addresses they can reach


class Start(NamedTuple):
    """One attempt, as the head orders it."""

    attempt: int
    salt: str
    node: int
    ranks: list[int]
    size: int
    roles: list[tuple[str, int]]
    transport: str
    coordinator: str
    address: str
    master: tuple[str, int]
    rendezvous_timeout: float
    host_timeout: float
    traced: bool


class Stop(NamedTuple):
    """Send the ranks this signal after `delay`, and SIGKILL `grace` later."""

    number: int
    delay: float
    grace: float


class Signal(NamedTuple):
    number: int
    ranks: list[int] | None = None  # None for all


class Pause(NamedTuple):
    """Stop reading the ranks' output, or go on."""

    paused: bool
    by: str = "console"


class Resize(NamedTuple):
    terminals: list[tuple[int, int] | None]


class Input(NamedTuple):
    """For a rank 0 on another host. No data is the end of the input."""

    data: bytes


class GrantPrompt(NamedTuple):
    stop: int


class Line(NamedTuple):
    """For the debugger that has the prompt."""

    stop: int
    data: bytes


# Reports from an agent


class Ready(NamedTuple):
    """Follows the setup, and each attempt once its processes are all gone."""

    free_port: int
    address: str | None  # None on the head's host
    head_address: str | None  # as this host sees it


class Refused(NamedTuple):
    text: str
    status: int


class Output(NamedTuple):
    rank: int
    stream: int
    data: bytes


class Trace(NamedTuple):
    rank: int
    data: bytes


class Exited(NamedTuple):
    rank: int
    code: int
    stopped: bool  # by us


class InputWanted(NamedTuple):
    """Rank 0 has taken the last `Input`."""


class Interrupted(NamedTuple):
    number: int


class PromptWanted(NamedTuple):
    """A rank's debugger has stopped. The agent numbers the stops."""

    stop: int
    rank: int


class LineWanted(NamedTuple):
    stop: int


class PromptReturned(NamedTuple):
    stop: int


# Between the head and another node, which also passes on orders and reports


class Join(NamedTuple):
    version: str
    host: str
    name: str | None  # of the job
    node: int | None  # None lets the head choose
    nodes: int
    ranks: int


class Welcome(NamedTuple):
    identity: str
    host: str
    host_timeout: float


class Waiting(NamedTuple):
    """Whom the job still waits for."""

    text: str


# What every launcher shows


class Dying(NamedTuple):
    """These ranks are exiting with an uncaught exception."""

    ranks: list[int]


class Lost(NamedTuple):
    """The job goes on without these ranks."""

    ranks: list[int]
    text: str


class Conclude(NamedTuple):
    """An attempt has ended."""

    text: str
    cause: int | None = None
    crashed: bool = False


class Finish(NamedTuple):
    status: int
    text: str = ""


Order = Setup | Start | Stop | Signal | Pause | Resize | Input | GrantPrompt | Line
InputRequest = InputWanted | PromptWanted | LineWanted | PromptReturned
Report = Ready | Refused | Output | Trace | Exited | Interrupted | InputRequest
Notice = Dying | Lost | Conclude | Finish
Message = Beat | Suspending | Greeting | Order | Report | Join | Welcome | Waiting | Notice
