"""The only address that fsqa's servers bind."""

import socket

from fsqa.errors import InputError

HOST = "127.0.0.1"


def bound_socket(port: int) -> socket.socket:
    """A bound socket, so that a port in use is reported before anything slow is loaded."""
    bound = socket.socket(proto=socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((HOST, port))
    except (OSError, OverflowError) as error:
        bound.close()
        raise InputError(f"--port: cannot use {port} ({error}); give another") from None
    return bound
