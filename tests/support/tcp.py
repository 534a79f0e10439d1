"""The client's end of the tcp transport as docs/protocol.md describes it, worked by hand."""

import contextlib
import itertools
import socket
import struct

from support.frames import LAYOUT, Stream, frame_of, records_of
from support.processes import TIMEOUT
from support.stock import pb

HEAD = struct.Struct("<BBHI")


def greeting(start):
    return b"psd-tcp\0" + struct.pack("<Q", start)


def encode(*records, record_size=LAYOUT.size):
    frame = frame_of(*records, record_size=record_size)
    return HEAD.pack(record_size, 0, len(records), len(frame.payload)) + frame.records + frame.payload


class Tcp(Stream):
    """It speaks as a Stream does. `tls` is an SSLContext."""

    def __init__(self, port, tls=None):
        self.socket, self.sequences = (
            socket.create_connection(("127.0.0.1", port), TIMEOUT),
            itertools.count(1),
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.input, self.n_acknowledged = self.socket.makefile("rb"), 0
        self.answers = (record for frame in iter(self.take, None) for record in records_of(frame))

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.input.close()
        self.socket.close()

    def read_greeting(self):
        return self.input.read(16)

    def write(self, *records, **options):
        self.socket.sendall(encode(*records, **options))

    def take(self):
        record_size, acknowledges, n_records, size = HEAD.unpack(self.input.read(HEAD.size))
        self.n_acknowledged += acknowledges
        records = self.input.read(record_size * n_records)
        return pb.Frame(records=records, payload=self.input.read(size), record_size=record_size)

    def rest(self):
        """What the server sends until it hangs up."""
        with contextlib.suppress(ConnectionResetError):
            return self.input.read()
        return b""
