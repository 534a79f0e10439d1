"""A stand-in for psd: it relays the Exchange stream to a real shard, and spoils the answers."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from support.frames import frame_of, records_of
from support.stock import Client, pb

SERVICE = "ps.v1.ParameterServer"


class Impostor:
    """`spoilers` has, by operation, a function from the true answer to what is sent instead: a record, a
    list of them, the bytes of a frame, or a gRPC code and its words, which end the stream. It may change at
    any time."""

    def __init__(self, shard, spoilers):
        self.shard, self.spoilers = Client(shard.address), spoilers
        exchange = {"Exchange": grpc.stream_stream_rpc_method_handler(self.exchange)}
        self.server = grpc.server(
            ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(SERVICE, exchange)]
        )
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def exchange(self, requests, context):
        def until_hung_up():
            with contextlib.suppress(grpc.RpcError):
                yield from requests

        call = self.shard.channel.stream_stream(f"/{SERVICE}/Exchange")(until_hung_up())
        context.add_callback(call.cancel)
        with contextlib.suppress(grpc.RpcError):
            for record in (record for data in call for record in records_of(pb.Frame.FromString(data))):
                match self.spoilers.get(record.op, lambda same: same)(record):
                    case bytes() as frame:
                        yield frame
                    case (grpc.StatusCode() as code, words):
                        context.abort(code, words)
                    case list() as records:
                        yield frame_of(*records).SerializeToString()
                    case answer:
                        yield frame_of(answer).SerializeToString()

    def close(self):
        self.server.stop(None).wait()
        self.shard.channel.close()
