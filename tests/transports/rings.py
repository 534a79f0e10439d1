"""The client's end of shared memory as docs/protocol.md describes it, worked by hand."""

import contextlib
import itertools
import mmap
import os
import socket

from support.frames import Op, Record, Status, Stream, frame_of, records_of
from support.processes import TIMEOUT
from support.stock import control, pb
from support.waiting import until

N_SLOTS, SLOT_SIZE, HEADER_SIZE = 4, 1 << 20, 64 << 10
FRAME_CAPACITY = 776 << 10
SERVER, CLIENT = 0, 96  # where each end's counts begin, in words of 4 bytes
N_SENT, SIZES, N_TAKEN, DOZES, WANTS_ROOM = 0, 1, 32, 64, 65

identities = itertools.count(1)


def offer(client, identity):
    """Shakes hands over gRPC. Returns the socket's name, and the secret."""
    stream = Stream(client)
    (address,) = control.Welcome.FromString(stream.hello(identity, transports=["shm"]).payload).offers
    stream.finish()
    name, secret = address.removeprefix("shm:").split("/")
    return name, secret.encode()


def dial(name):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    connection.connect(f"\0{name}")
    return connection


def receive_files(connection):
    """There are none if the server has hung up."""
    with contextlib.suppress(ConnectionResetError):
        return socket.recv_fds(connection, 1, 1)[1]
    return []


class Ring(Stream):
    """It speaks as a Stream does. It never dozes, so the server has no reason to ring."""

    def __init__(self, name, secret):
        self.socket, self.sequences = dial(name), itertools.count(1)
        self.socket.sendall(secret)
        (self.file,) = receive_files(self.socket)
        self.memory = mmap.mmap(self.file, 0)
        self.words = memoryview(self.memory).cast("I")
        self.answers = (record for frame in iter(self.take, None) for record in records_of(frame))

    def enter(self, identity, *names):
        """Greets, attaches, and binds the variables to 0, 1 and so on."""
        assert self.hello(identity).status == Status.OK
        self.do(Op.ATTACH, control.Attach())
        for number, name in enumerate(names):
            self.do(Op.OPEN, control.Open(name=name), variable=number)

    def slot(self, number):
        """Where the client's frame of this number lies."""
        return HEADER_SIZE + (N_SLOTS + number % N_SLOTS) * SLOT_SIZE

    def n_unread(self):
        """How many of the client's frames the server has not finished with."""
        return self.words[CLIENT + N_SENT] - self.words[SERVER + N_TAKEN]

    def encode(self, op, payload=b"", **fields):
        return frame_of(self.number(Record(op, payload=payload, **fields))).SerializeToString()

    def fill(self, data, size=None):
        """Writes the next slot and its size, but does not send it. Returns where it lies."""
        until(lambda: self.n_unread() < N_SLOTS)
        number = self.words[CLIENT + N_SENT]
        self.memory[self.slot(number) : self.slot(number) + len(data)] = data
        self.words[CLIENT + SIZES + number % N_SLOTS] = len(data) if size is None else size
        return self.slot(number)

    def publish(self, n_frames=1):
        self.words[CLIENT + N_SENT] = (self.words[CLIENT + N_SENT] + n_frames) % 2**32
        self.ring()

    def ring(self):
        with contextlib.suppress(ConnectionError):
            self.socket.send(b"\0")

    def write(self, *records):
        self.fill(frame_of(*records).SerializeToString())
        self.publish()

    def take(self):
        number = self.words[CLIENT + N_TAKEN]
        until(lambda: self.words[SERVER + N_SENT] != number)
        start = HEADER_SIZE + number % N_SLOTS * SLOT_SIZE
        data = self.memory[start : start + self.words[SERVER + SIZES + number % N_SLOTS]]
        self.words[CLIENT + N_TAKEN] = number + 1
        self.ring()
        return pb.Frame.FromString(data)

    def is_cut_off(self, wait=True):
        self.socket.settimeout(TIMEOUT if wait else 0)
        try:
            while self.socket.recv(4096):
                pass
        except BlockingIOError:
            return False
        except ConnectionResetError:
            pass
        return True

    def close(self):
        if not self.memory.closed:
            self.words.release()
            self.memory.close()
            self.socket.close()
            os.close(self.file)
