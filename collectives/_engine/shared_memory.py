"""Memory that the processes of a host share. It has no name, so it ends with the last process that uses it."""

import errno
import hmac
import os
import resource
import socket
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def create(nbytes: int) -> int:
    """The descriptor of that many zeros. All pages are taken now, so that no later access can end in SIGBUS."""
    wanted = f"{nbytes / 2**20:.0f} MiB of shared memory"
    for room, limit in _room_by_limit():
        if nbytes > room:
            raise MemoryError(
                f"{wanted} are needed on host {os.uname().nodename}, but {limit} is {room / 2**20:.0f} MiB"
            )
    # Some Pythons, such as conda's, lack memfd_create.
    has_own = hasattr(os, "memfd_create")
    memory: int = os.memfd_create("collectives") if has_own else import_module("._native", __package__).create_memory()
    try:
        os.posix_fallocate(memory, 0, nbytes)
    except BaseException as error:
        os.close(memory)
        if isinstance(error, OSError):
            raise MemoryError(f"{wanted} are needed on host {os.uname().nodename}: {error.strerror}") from None
        raise
    return memory


def open_mailbox() -> socket.socket:
    """A socket for datagrams. Its name is abstract: there is no file to leave behind, and no path to be too long."""
    mailbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    mailbox.bind(f"\0collectives-{os.urandom(12).hex()}")
    return mailbox


def is_open(mailbox: bytes) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as prober:
        return prober.connect_ex(mailbox) != errno.ECONNREFUSED


def hand_over(memory: int, mailbox: bytes, proof: bytes) -> bool:
    """False if that cannot be done just now. A mailbox whose owner has died takes it without a word."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
        try:
            sender.connect(mailbox)
            socket.send_fds(sender, [proof], [memory])
        except ConnectionRefusedError:
            pass
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ETOOMANYREFS):
                raise
            return False
    return True


def take_over(mailbox: socket.socket, proof: bytes) -> int | None:
    """The descriptor that came with this proof, if it is here. Anything else in the mailbox is dropped."""
    with suppress(BlockingIOError):
        while True:
            data, descriptors, _, _ = socket.recv_fds(mailbox, len(proof), 1)
            if descriptors and hmac.compare_digest(data, proof):
                os.set_inheritable(descriptors[0], False)
                return descriptors[0]
            for descriptor in descriptors:
                os.close(descriptor)
    return None


def _room_by_limit() -> list[tuple[int, str]]:
    """Past the first two, the kernel would kill some process rather than refuse."""
    rooms = [(_field(Path("/proc/meminfo"), "MemAvailable:") * 1024, "the memory available")]
    for folder, limit, used, reclaimable in _memory_cgroups():
        with suppress(OSError, ValueError):  # there is no such cgroup, or its limit is "max"
            room = int((folder / limit).read_text()) - int((folder / used).read_text())
            rooms.append((room + _field(folder / "memory.stat", reclaimable), "what its cgroup's memory limit leaves"))
    for kind, name in ((resource.RLIMIT_FSIZE, "`ulimit -f`"), (resource.RLIMIT_AS, "`ulimit -v`")):
        if (room := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append((room, name))
    return rooms


def _memory_cgroups() -> list[tuple[Path, str, str, str]]:
    """This process's cgroups and those above them, with the files and the field that say how full they are."""
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for folder in (relative := Path(path.lstrip("/")), *relative.parents):
            if not controllers:
                found.append((_CGROUPS / folder, "memory.max", "memory.current", "inactive_file"))
            elif "memory" in controllers.split(","):
                files = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
                found.append((_CGROUPS / "memory" / folder, *files))
    return found


def _field(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
