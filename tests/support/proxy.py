"""A gRPC proxy before a pair, like Envoy with retries: it tries both psds until one answers."""

import itertools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
from support.processes import TIMEOUT

OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    *((f"grpc.{name}_reconnect_backoff_ms", 100) for name in ("initial", "max")),
]


class Proxy(grpc.GenericRpcHandler):
    """For unary calls. Each gets a ps-request-id, which its retries keep. `n_retries` counts those."""

    def __init__(self, processes, addresses):
        self.channels = [
            processes.kept.enter_context(grpc.insecure_channel(each, OPTIONS)) for each in addresses
        ]
        self.n_retries = self.turn = 0
        server = grpc.server(ThreadPoolExecutor(16), [self], options=[("grpc.so_reuseport", 0)])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        processes.kept.callback(server.stop, None)

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(lambda *call: self.forward(details.method, *call))

    def forward(self, method, request, context):
        metadata = [("ps-request-id", uuid.uuid4().hex)]
        for turn in itertools.count(self.turn):
            try:
                channel = self.channels[turn % len(self.channels)]
                reply = channel.unary_unary(method)(request, timeout=TIMEOUT, metadata=metadata)
                self.turn = turn
                return reply
            except grpc.RpcError as error:
                if error.code().name not in ("UNAVAILABLE", "CANCELLED") or not context.is_active():
                    context.abort(error.code(), error.details())
            self.n_retries += 1
            time.sleep(0.01)
