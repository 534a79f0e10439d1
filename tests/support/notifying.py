"""A service manager's socket, of the test's own."""

import contextlib
import queue
import select
import socket
import threading

from support.processes import TIMEOUT

PATIENCE = 0.4  # the watchdog's, in seconds


class Manager:
    """Like systemd it keeps reading, until its socket is closed. A full socket would hold psd up."""

    interval = PATIENCE / 4  # at which psd feeds the watchdog

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.bind(str(path))
        self.variables = dict(NOTIFY_SOCKET=path)
        self.watching = self.variables | dict(WATCHDOG_USEC=int(PATIENCE * 1e6))
        self.messages, self.reading = queue.SimpleQueue(), threading.Lock()
        threading.Thread(target=self.listen, daemon=True).start()

    def collect(self):
        with self.reading, contextlib.suppress(BlockingIOError):
            while text := self.socket.recv(4096).decode():
                self.messages.put(dict(line.split("=", 1) for line in text.splitlines()))

    def listen(self):
        with contextlib.suppress(OSError, ValueError):
            while True:
                select.select([self.socket], [], [], self.interval)
                self.collect()

    def hear(self, timeout=TIMEOUT):
        try:
            return self.messages.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError("psd has told its manager nothing") from None

    def until(self, key):
        while key not in (message := self.hear()):
            pass
        return message

    def backlog(self):
        self.collect()
        return [self.messages.get() for _ in range(self.messages.qsize())]
