"""The Exchange stream as docs/protocol.md describes it, spoken by hand over a stock client."""

import enum
import itertools
import queue
import struct
from dataclasses import astuple, dataclass, replace

from support.processes import TIMEOUT
from support.stock import control, pb

Op = enum.IntEnum(
    "Op",
    "HELLO PING CANCEL GET SEND ASSIGN PREFETCH SEND_ROWS ASSIGN_ROWS TUNE STEP BARRIER COMPLETE ATTACH "
    "LEAVE DECLARE OPEN LIST PROGRESS STATUS CHECKPOINT DROP FETCH",
)
Status = enum.IntEnum(
    "Status",
    "OK PENDING INVALID NOT_FOUND CONFLICT NOT_FINITE EXHAUSTED TIMEOUT CANCELLED UNAVAILABLE INJECTED "
    "TRAINER_LOST EXPELLED RESTARTED MISUSE PROTOCOL IO CORRUPT",
    start=0,
)
OP_ALTER, OP_HOLD = 39, 42
CONTINUES, BFLOAT16 = 1, 4
LAYOUT = struct.Struct("<BBHIQqIII4x")


@dataclass
class Record:
    op: int
    flags: int = 0
    status: int = 0
    slot: int = 0
    sequence: int = 0
    step: int = 0
    variable: int = 0
    index: int = 0
    payload: bytes = b""


def ids(*values):
    return struct.pack(f"<{len(values)}q", *values)


def frame_of(*records, record_size=LAYOUT.size):
    heads = [LAYOUT.pack(*astuple(record)[:-1], len(record.payload)) for record in records]
    return pb.Frame(
        records=b"".join(head.ljust(record_size, b"\xee") for head in heads),
        payload=b"".join(record.payload + bytes(-len(record.payload) % 8) for record in records),
        record_size=record_size,
    )


def records_of(frame):
    offset = 0
    for start in range(0, len(frame.records), frame.record_size):
        *fields, size = LAYOUT.unpack_from(frame.records, start)
        yield Record(*fields, frame.payload[offset : offset + size])
        offset += size + -size % 8


class Stream:
    """One connection. Reading from one that the server has failed raises grpc.RpcError."""

    def __init__(self, client, **options):
        self.outgoing, self.sequences = queue.SimpleQueue(), itertools.count(1)
        method = client.channel.stream_stream("/ps.v1.ParameterServer/Exchange")
        self.call = method(iter(self.outgoing.get, None), timeout=TIMEOUT, **options)
        self.answers = (record for data in self.call for record in records_of(pb.Frame.FromString(data)))

    def write(self, *records, **options):
        self.outgoing.put(frame_of(*records, **options).SerializeToString())

    def read(self):
        return next(self.answers)

    def finish(self):
        """Says that no more will come, and returns the answers that were not read."""
        self.outgoing.put(None)
        return list(self.answers)

    def number(self, record):
        return replace(record, sequence=record.sequence or next(self.sequences))

    def ask(self, op, payload=b"", **fields):
        payload = payload if isinstance(payload, bytes) else payload.SerializeToString()
        self.write(self.number(Record(op, payload=payload, **fields)))
        return self.read()

    def do(self, op, payload=b"", **fields):
        """Returns the payload of the answer, which must be a success."""
        answer = self.ask(op, payload, **fields)
        assert (answer.op, answer.status) == (op, Status.OK), answer
        return answer.payload

    def hello(self, client, **fields):
        return self.ask(
            Op.HELLO, control.Hello(**dict(protocol=1, client=client, shards=1, lease=60) | fields)
        )

    def stage_width(self, table, width, ticket):
        """Holds the job and stages a table's first alteration, which the ticket can then commit."""
        self.do(OP_HOLD, control.Hold(ticket=ticket))
        trial = self.do(OP_ALTER, control.Alter(ticket=ticket, name=table, trial=True))
        definition = control.AlterTrial.FromString(trial).definition
        definition.width, definition.revision = width, 1
        self.do(OP_ALTER, control.Alter(ticket=ticket, definition=definition))
