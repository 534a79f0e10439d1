"""A tunnel with a long path behind it, whose near end takes bytes at once."""

import contextlib
import queue
import socket
import threading
import time

HOST = "127.0.0.2"


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def carry(source, target, delay):
    chunks = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, chunk in iter(chunks.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    in_background(deliver)
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 20):
            chunks.put((time.monotonic() + delay, chunk))
    chunks.put(None)


@contextlib.contextmanager
def forwarding(port, delay):
    """From that port of HOST to the same of 127.0.0.1, with `delay` seconds in each direction."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                in_background(carry, near, far, delay)
                in_background(carry, far, near, delay)

    with contextlib.ExitStack() as sockets, socket.create_server((HOST, port)) as listener:
        in_background(accept)
        yield
        listener.shutdown(socket.SHUT_RDWR)
