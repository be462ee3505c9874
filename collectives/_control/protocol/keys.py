"""Keys that derive from a job's secret, and the ZeroMQ sockets that they guard.

A server's public key never travels: CURVE makes a client prove that it knows that key already. As the key derives from
the secret, only a holder of the secret gets through the handshake.
"""

import hmac

import zmq
from zmq.utils import z85


def curve_pair(secret: str, purpose: str) -> tuple[bytes, bytes]:
    """The public and the private key for `purpose`, in Z85."""
    private = z85.encode(hmac.digest(secret.encode(errors="surrogateescape"), purpose.encode(), "sha256"))
    return zmq.curve_public(private), private


def guard_server(socket: zmq.Socket[bytes], secret: str, purpose: str) -> None:
    socket.set(zmq.CURVE_SERVER, 1)
    socket.set(zmq.CURVE_SECRETKEY, curve_pair(secret, purpose)[1])


def guard_client(socket: zmq.Socket[bytes], secret: str, purpose: str) -> None:
    public, private = curve_pair(secret, f"client of {purpose}")
    socket.set(zmq.CURVE_SERVERKEY, curve_pair(secret, purpose)[0])
    socket.set(zmq.CURVE_PUBLICKEY, public)
    socket.set(zmq.CURVE_SECRETKEY, private)
