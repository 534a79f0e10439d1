"""Makes the calls of Paddle's trainers with stock grpcio, and reads each reply as strictly as Paddle does."""

import grpc
import numpy as np
from support.processes import TIMEOUT, Cluster
from support.scraping import WITH_METRICS
from support.stock import sendrecv

Message = sendrecv.VariableMessage
DTYPES = {Message.FP32: "<f4", Message.INT64: "<i8", Message.BOOL: "?"}
WIRE_TYPES = {1: 2, 2: 0, 3: 0, 4: 2, 5: 0, 6: 2, 7: 0, 8: 2, 9: 2, 10: 2, 11: 0}  # all that 2018 knows


def varint(data, at):
    number = shift = 0
    while data[at] & 128:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def fields(data):
    """The number, wire type and content of each field, in the order of the wire."""
    at = 0
    while at < len(data):
        tag, at = varint(data, at)
        value, at = varint(data, at)
        if tag & 7 == 2:
            assert at + value <= len(data)
            value, at = data[at : at + value], at + value
        yield tag >> 3, tag & 7, value


def parse_strictly(data, name):
    found = list(fields(data))
    numbers = [number for number, _, _ in found]
    assert all(WIRE_TYPES.get(number) == wire_type for number, wire_type, _ in found), "an unknown field"
    assert numbers.count(8) == 1, "without its bytes, even empty ones, Paddle keeps the old values"
    assert all(number > 7 for number in numbers[numbers.index(8) :]), "the description must precede the bytes"
    for level in (value for number, _, value in found if number == 6):
        assert {number for number, _, _ in fields(level)} == {1}
    message = Message.FromString(data)
    assert (message.varname, message.type, message.lod_level) == (name, sendrecv.LOD_TENSOR, len(message.lod))
    assert message.dims
    return message


def values_of(message):
    return np.frombuffer(message.serialized, DTYPES[message.data_type]).reshape(message.dims).tolist()


def tensor(values, dtype=Message.FP32):
    array = np.asarray(values, DTYPES[dtype])
    return {"data_type": dtype, "dims": array.shape, "serialized": array.tobytes()}


def selected(ids, rows):
    return tensor(rows) | {"type": sendrecv.SELECTED_ROWS, "rows": np.asarray(ids, "<i8").tobytes()}


def pack(serialized=None, rows=None, **described):
    """Paddle writes the bytes last, out of numeric order."""
    parts = [Message(**described), Message(serialized=serialized), Message(rows=rows)]
    return b"".join(part.SerializeToString() for part in parts)


class Player:
    """One trainer, with a connection of its own."""

    def __init__(self, server, rank):
        self.server, self.rank = server, rank
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(server.shard.address, options)
        self.identity = {"trainer_id": rank} if server.era == "1.x" else {}

    def start(self, method, request=None, timeout=TIMEOUT, **message):
        call = self.channel.unary_unary(f"/sendrecv.SendRecvService/{method}")
        return call.future(pack(**message) if request is None else request, timeout=timeout)

    def call(self, method, **message):
        return self.start(method, **message).result()

    def start_send(self, name, gradient):
        suffix = f".trainer_{self.rank}" if self.server.n_trainers > 1 else ""
        variable, block, number = name.partition(".block")
        return self.start(
            "SendVariable", varname=f"{variable}@GRAD{block}{number}{suffix}", **gradient, **self.identity
        )

    def send(self, name, gradient):
        assert self.start_send(name, gradient).result() == b""

    def send_named(self, varname, gradient):
        assert self.call("SendVariable", varname=varname, **gradient) == b""

    def start_get(self, name, **options):
        """Returns a function that waits for the values; its `future` is the call."""
        naming = {"out_varname": f"{name}.copy"} if self.identity else {}
        future = self.start("GetVariable", varname=name, **naming, **self.identity, **options)

        def result():
            return values_of(parse_strictly(future.result(), naming.get("out_varname", name)))

        result.future = future
        return result

    def get(self, name, **options):
        return self.start_get(name, **options)()

    def peek(self, name):
        reply = self.call("GetVariableNoBarrier", varname=f"{name}@WITHOUT_BARRIER@RECV", out_varname="slice")
        return values_of(parse_strictly(reply, "slice"))

    def prefetch(self, ids, **message):
        ids = tensor(np.reshape(ids, (-1, 1)), Message.INT64)
        reply = self.call("PrefetchVariable", varname="ids_in", out_varname="rows_out", **ids, **message)
        return parse_strictly(reply, "rows_out")

    def batch_barrier(self):
        assert self.call("SendVariable", varname="BATCH_BARRIER@RECV") == b""

    def fetch_barrier(self):
        assert self.call("GetVariable", varname="FETCH_BARRIER@RECV") == b""

    def complete(self):
        assert self.call("SendVariable", varname="COMPLETE@RECV") == b""

    def checkpoint(self, path):
        assert self.call("CheckpointNotify", varname="SAVE@CHECKPOINTNOTIFY", out_varname=path) == b""


class Server(Cluster):
    """One psd, and a player for each of its trainers."""

    def __init__(self, processes, era, n_trainers, *flags):
        self.era, self.n_trainers = era, n_trainers
        self.shard = processes.shard("--paddle", era, "--paddle-trainers", n_trainers, *WITH_METRICS, *flags)
        super().__init__([self.shard])
        self.players = [Player(self, rank) for rank in range(n_trainers)]

    def declare(self, name, *flags, optimizer="sgd(lr=1)"):
        self.psctl("declare", name, "--optimizer", optimizer, *flags)

    def start_up(self):
        for player in self.players if self.era == "1.x" else []:
            player.fetch_barrier()

    def finish_step(self, players, name):
        """Everything after the gradients. All trainers must read the same values, which it returns."""
        for player in players:
            player.batch_barrier()
        values = [player.get(name) for player in players]
        for player in players:
            player.fetch_barrier()
        assert values == values[:1] * len(players)
        return values[0]

    def log(self):
        self.shard.stop()
        return self.shard.log
