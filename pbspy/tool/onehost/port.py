"""Choosing the server's port, and keeping it until the server listens."""

import socket

from pbspy.tool.failure import SubcommandFailure


def reserve_port(address: str, port: int, *, or_any: bool) -> socket.socket:
    """A socket that is bound but does not listen.

    Linux gives its port to nobody who asks for a free one, yet lets the server bind it by number.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((address, port))
    except OSError as error:
        holder.close()
        if or_any and port:
            return reserve_port(address, 0, or_any=False)
        raise SubcommandFailure(
            f"cannot listen on {address} port {port}: {error.strerror}; "
            "choose another with --port, or a free one with --port 0"
        ) from None
    return holder
