"""Listening sockets."""

import socket

from freewheel.errors import FreewheelError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, remedy: str) -> socket.socket:
    """`remedy` says how to choose another address."""
    try:
        return _listener(host, port)
    except OSError as error:
        raise FreewheelError(
            f"Port {port} of {host} can't be listened on: {error.strerror}. {remedy}"
        ) from None


def listen_locally(preferred: int = 0) -> socket.socket:
    """On loopback: on that port if it is free, and on any other if not."""
    try:
        return _listener(LOOPBACK, preferred)
    except OSError:
        return _listener(LOOPBACK, 0)


def _listener(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Connections inherit it. asyncio sets it itself only on the sockets that it has made.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
