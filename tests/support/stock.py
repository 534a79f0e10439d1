"""A stock grpcio client, whose code is generated from protos/ when this module is imported."""

import importlib
import sys
import tempfile

import grpc
import numpy as np
import pytest
from grpc_tools import protoc
from support.processes import ROOT, TIMEOUT


def generate():
    protos = ROOT / "protos"
    with tempfile.TemporaryDirectory() as directory:
        outputs = [f"--python_out={directory}", f"--grpc_python_out={directory}"]
        assert protoc.main(["protoc", f"-I{protos}", *outputs, *map(str, protos.glob("*.proto"))]) == 0
        sys.path.insert(0, directory)
        try:
            return [
                importlib.import_module(name)
                for name in ("ps_pb2", "control_pb2", "ps_pb2_grpc", "sendrecv_pb2")
            ]
        finally:
            sys.path.remove(directory)


pb, control, services, sendrecv = generate()


def floats(values):
    return np.asarray(values, "<f4").tobytes()


def trainer(rank, trainers, **rules):
    return pb.Trainer(rank=rank, rules=pb.Rules(trainers=trainers, **rules))


def refusal(call, *arguments, **keywords):
    """The gRPC code's name and the message with which the call fails."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return caught.value.code().name, caught.value.details()


class Client:
    """Calls one shard. Keywords are fields of a request; those given here go into all that have them."""

    def __init__(self, address, **fields):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(address, [*options, ("grpc.use_local_subchannel_pool", 1)])
        self.stub, self.fields = services.ParameterServerStub(self.channel), fields

    def start(self, method, timeout=TIMEOUT, **fields):
        """Returns the call's future."""
        kind = getattr(pb, f"{method}Request")
        common = {
            name: value for name, value in self.fields.items() if name in kind.DESCRIPTOR.fields_by_name
        }
        return getattr(self.stub, method).future(kind(**common | fields), timeout=timeout)

    def call(self, method, **fields):
        return self.start(method, **fields).result()

    def declare(self, name, **definition):
        return self.call("Declare", definition=pb.Definition(name=name, **definition))

    def send(self, name, values, **fields):
        self.call("Send", name=name, values=floats(values), **fields)

    def get(self, name, **fields):
        return np.frombuffer(self.call("Get", name=name, **fields).values, "<f4").tolist()

    def prefetch(self, name, ids, **fields):
        return np.frombuffer(self.call("Prefetch", name=name, ids=ids, **fields).values, "<f4").tolist()

    def step(self, **fields):
        self.call("Barrier", kind="KIND_STEP", **fields)

    def complete(self, **fields):
        self.call("Barrier", kind="KIND_COMPLETE", **fields)


@pytest.fixture
def stock(processes):
    """stock(shard, **fields) makes a Client, which is closed before the shards stop."""
    clients = []

    def connect(shard, **fields):
        clients.append(Client(shard.address, **fields))
        return clients[-1]

    yield connect
    for client in clients:
        client.channel.close()
