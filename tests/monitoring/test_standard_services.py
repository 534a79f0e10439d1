"""Health and reflection, through clients that have none of our proto files."""

import json
import signal

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, message_factory
from support.processes import TIMEOUT
from support.scraping import call
from support.stock import floats, refusal

SERVICES = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
    "ps.v1.ParameterServer",
]
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"


def field(number, text):
    """A short string field, as on the wire."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def fields(message, number):
    parsed = empty_pb2.Empty.FromString(message)
    return [found.data for found in parsed.UnknownFields() if found.field_number == number]


def reflect(channel, *requests, version="v1"):
    method = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    return list(method(iter(requests), timeout=TIMEOUT))


def files_in(response):
    return [descriptor_pb2.FileDescriptorProto.FromString(file) for file in fields(*fields(response, 4), 1)]


def check(channel, request):
    return channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=TIMEOUT)


def watch(channel, request):
    return channel.unary_stream("/grpc.health.v1.Health/Watch")(request, timeout=TIMEOUT)


@pytest.fixture
def shard(processes):
    return processes.shard()


@pytest.fixture
def channel(shard, stock):
    return stock(shard).channel


def grpcurl(shard, *arguments, request=None):
    data = [] if request is None else ["-d", json.dumps(request)]
    return call("grpcurl", "-plaintext", *data, shard.address, *arguments)


def test_grpcurl_lists_and_describes_the_services(shard):
    assert grpcurl(shard, "list").split() == SERVICES
    assert "ps.v1.ParameterServer.Prefetch" in grpcurl(shard, "list", "ps.v1.ParameterServer").split()
    described = grpcurl(shard, "describe")
    assert all(f"{name} is a service" in described for name in SERVICES)
    assert "Reads rows of a table." in described


def test_grpcurl_calls_the_services(shard, stock):
    definition = {"name": "w", "shape": [1], "optimizer": "sgd(lr=1)"}
    assert json.loads(grpcurl(shard, "ps.v1.ParameterServer/Declare", request={"definition": definition}))[
        "created"
    ]
    grpcurl(shard, "ps.v1.ParameterServer/Send", request={"name": "w", "values": "AACAPw=="})  # 1.0
    assert stock(shard).get("w") == [-1]
    assert json.loads(grpcurl(shard, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_a_client_made_from_reflection_alone_reads_a_variable(shard, stock, channel, version):
    stock(shard).declare("w", shape=[2], init="constant(val=3)")
    listing, found = reflect(channel, field(7, ""), field(4, "ps.v1.ParameterServer.Get"), version=version)
    assert sorted(fields(service, 1)[0].decode() for service in fields(*fields(listing, 6), 1)) == SERVICES
    pool = descriptor_pool.DescriptorPool()
    for file in reversed(files_in(found)):
        pool.Add(file)
    method = pool.FindServiceByName("ps.v1.ParameterServer").methods_by_name["Get"]
    request, reply = map(
        message_factory.MessageFactory(pool).GetPrototype, (method.input_type, method.output_type)
    )
    answer = channel.unary_unary("/ps.v1.ParameterServer/Get")(request(name="w").SerializeToString(), TIMEOUT)
    assert reply.FromString(answer).values == floats([3, 3])


def test_a_file_comes_with_its_imports(channel):
    [found] = reflect(channel, field(3, "control.proto"))
    assert [file.name for file in files_in(found)] == ["control.proto", "ps.proto"]


def test_what_reflection_cannot_find_is_an_answer_and_the_stream_goes_on(channel):
    requests = [
        field(3, "no.proto"),
        field(4, "ps.v1.Parameter"),
        field(4, "ps.v1"),
        field(6, "no.Type"),
        b"",
    ]
    *failures, extensions = reflect(channel, *requests, field(6, "ps.v1.Job"))
    assert [fields(*fields(failure, 7), 1) for failure in failures] == [[5]] * 4 + [[3]]  # gRPC's codes
    assert [fields(failure, 2) for failure in failures] == [[request] for request in requests]
    assert fields(extensions, 5) == [field(1, "ps.v1.Job")]


@pytest.mark.parametrize(
    "method", [check, reflect, lambda *given: list(watch(*given))], ids=["check", "reflect", "watch"]
)
def test_a_malformed_or_long_request_is_refused(channel, method):
    assert refusal(method, channel, b"\x0a\x05ab")[0] == "INVALID_ARGUMENT"
    assert refusal(method, channel, field(1, "x" * 100) * 100)[0] == "RESOURCE_EXHAUSTED"


def test_health_is_known_for_the_server_and_its_services_only(channel):
    assert check(channel, b"") == check(channel, field(1, "ps.v1.ParameterServer")) == SERVING
    assert refusal(check, channel, field(1, "other"))[0] == "NOT_FOUND"
    unknown = watch(channel, field(1, "other"))
    assert next(unknown) == SERVICE_UNKNOWN
    unknown.cancel()


def test_watchers_hear_that_psd_stops(shard, channel):
    left, *watchers = (watch(channel, b"") for _ in range(3))
    assert [next(watcher) for watcher in (left, *watchers)] == [SERVING] * 3
    left.cancel()
    shard.stop(signal.SIGTERM)
    for watcher in watchers:
        assert next(watcher) == NOT_SERVING
        assert (watcher.code(), watcher.details()) == (grpc.StatusCode.UNAVAILABLE, "psd is stopping")


def test_health_and_reflection_need_no_token(processes, stock, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("0123456789abcdef0123456789abcdef\n")
    tokens.chmod(0o600)
    client = stock(processes.shard("--admin-tokens", tokens))
    assert refusal(client.call, "Status")[0] == "UNAUTHENTICATED"
    assert check(client.channel, b"") == SERVING
    assert fields(*reflect(client.channel, field(7, "")), 6)


def test_paddles_service_is_listed_while_it_is_served(processes):
    shard = processes.shard("--paddle", "1.x", "--paddle-trainers", "1")
    assert grpcurl(shard, "list").split() == [*SERVICES, "sendrecv.SendRecvService"]
    assert "SendVariable" in grpcurl(shard, "describe", "sendrecv.SendRecvService")
