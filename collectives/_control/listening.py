"""Opens a listening TCP socket, within the ports that a firewall allows."""

import errno
import os
import socket


def listen(address: str, ports: tuple[int, int] | None) -> socket.socket:
    """Listen on the first free port of the range, or on any. An empty address stands for all of this host's."""
    first, last = ports or (0, 0)
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    for port in range(first, last + 1):
        try:
            return socket.create_server((address, port), family=family, backlog=4096, dualstack_ipv6=both)
        except OSError as error:
            code = error.errno or errno.EINVAL
    which = f"any port from {first} to {last}" if last > first else f"port {first}" if first else "any port"
    raise OSError(code, f"cannot listen on {which}{f' of {address}' if address else ''}: {os.strerror(code)}")
