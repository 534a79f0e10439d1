"""A service manager's socket, of the test's own."""

import socket

from support.processes import TIMEOUT

PATIENCE = 0.4  # the watchdog's, in seconds


class Manager:
    interval = PATIENCE / 4  # at which psd feeds the watchdog

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.variables = dict(NOTIFY_SOCKET=path)
        self.watching = self.variables | dict(WATCHDOG_USEC=int(PATIENCE * 1e6))

    def hear(self, timeout=TIMEOUT):
        self.socket.settimeout(timeout)
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())

    def until(self, key):
        while key not in (message := self.hear()):
            pass
        return message

    def backlog(self):
        messages = []
        while True:
            try:
                messages.append(self.hear(0))
            except BlockingIOError:
                return messages
