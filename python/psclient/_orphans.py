"""Closes the clients that their users did not: when they are collected, and when Python exits."""

import _thread
import atexit
import contextlib
import warnings
import weakref

from psclient._errors import Error
from psclient._native import Connection

EXIT_SECONDS = 2.0  # for outstanding calls to finish

_connections: set[Connection] = set()


def watch(client: object, connection: Connection) -> None:
    _connections.add(connection)
    weakref.finalize(client, _on_collected, connection).atexit = False


def _close(connection: Connection, timeout: float | None) -> None:
    with contextlib.suppress(Error):
        connection.close(timeout)
    _connections.discard(connection)


def _on_collected(connection: Connection) -> None:
    if not connection.is_open():
        _connections.discard(connection)
        return
    # The collector may run in a callback or under any lock, so this must not wait, nor use `threading`.
    _thread.start_new_thread(_close, (connection, None))
    warnings.warn("a psclient.Client was not closed", ResourceWarning, stacklevel=1)


@atexit.register
def close_all() -> None:
    """No callback may come once the interpreter is being taken apart."""
    for connection in list(_connections):
        _close(connection, EXIT_SECONDS)
