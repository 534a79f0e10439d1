"""A bad unary request gets a clear error and harms no stored value, and psd keeps serving."""

import math
import random

import grpc
import pytest
from support.processes import TIMEOUT
from support.stock import floats, pb, refusal, trainer

INVALID, MISSING, CONFLICT = "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"
METHODS = ["Declare", "Send", "Get", "Prefetch", "Barrier", "Status"]


@pytest.fixture
def client(processes, stock):
    """Afterwards the variables have their values, and still take a gradient."""
    client = stock(processes.shard("--memory", "64M"))
    client.declare("w", shape=[3], init="constant(val=1)", optimizer="sgd(lr=1, momentum=0.5)")
    client.declare("t", width=2, optimizer="sgd(lr=1)")
    client.declare("plain", shape=[1])
    client.send("t", [5, 6], ids=[7], assign=True)
    yield client
    assert (client.get("w"), client.prefetch("t", [7, 8])) == ([1, 1, 1], [5, 6, 0, 0])
    client.send("w", [1, 2, 3])
    assert client.get("w") == [0, -1, -2]


def check(cases, call):
    for fields, code, words in cases:
        found, message = refusal(call, **fields)
        assert (found, words in message) == (code, True), (fields, message)


def raw(client, method, message, **options):
    call = client.channel.unary_unary(f"/ps.v1.ParameterServer/{method}")
    return call(message, timeout=TIMEOUT, **options)


def test_unknown_variables_and_jobs_are_named_and_not_created(client):
    for method in "Send", "Get", "Prefetch":
        cases = [
            (dict(name="nope"), MISSING, "variable 'nope': no such variable"),
            (dict(name="w", job="tpyo"), MISSING, "there is no job 'tpyo'"),
            (dict(name=""), INVALID, "needs a name"),
        ]
        check(cases, lambda method=method, **fields: client.call(method, **fields))
    status = client.call("Status")
    assert (status.jobs, status.job.variables) == (["default"], 3)


def test_values_of_the_wrong_length_or_kind_are_refused(client):
    cases = [
        (dict(name="w", values=floats([1, 2])), INVALID, "'w': 8 bytes of values came where 12 belong"),
        (dict(name="w", values=floats([1] * 4), assign=True), INVALID, "16 bytes of values came where 12"),
        (dict(name="w", values=b"\0" * 11), INVALID, "11 bytes"),
        (dict(name="w"), INVALID, "0 bytes"),
        (dict(name="w", values=floats([1] * 6), blocks=[0, 1]), INVALID, "block 1"),
        (dict(name="w", values=floats([1] * 3), ids=[1]), INVALID, "it is a dense variable"),
        (dict(name="t", values=floats([1] * 3), ids=[7, 8]), INVALID, "12 bytes of values came where 16"),
        (dict(name="t", values=floats([1, 2])), INVALID, "it is a table"),
        (dict(name="plain", values=floats([1])), INVALID, "it has no optimizer"),
    ]
    check(cases, lambda **fields: client.call("Send", **fields))
    assert "it is a table" in refusal(client.get, "t")[1]
    assert "it is a dense variable" in refusal(client.prefetch, "w", [1])[1]


def test_nan_and_infinity_reach_neither_weights_nor_momentum(client):
    cases = [
        (dict(name="w", values=[1, math.nan, 1]), INVALID, "'w': element 1 is NaN or infinite"),
        (dict(name="w", values=[1, 1, -math.inf], assign=True), INVALID, "element 2 is NaN"),
        (dict(name="t", values=[1, 1, 1, math.inf], ids=[7, 8]), INVALID, "column 1 of id 8 is NaN"),
        (dict(name="t", values=[3e38, 0, 3e38, 0], ids=[7, 7]), INVALID, "column 0 of id 7 is NaN"),
    ]
    check(cases, client.send)


def test_bad_definitions_are_explained_and_create_no_variable(client):
    cases = [
        (dict(optimizer="adamm"), INVALID, "variable 'new': unknown optimizer 'adamm'; there are"),
        (dict(optimizer="adam(rate=1)"), INVALID, "adam has no setting 'rate'; it has lr"),
        (dict(optimizer="adam(lr=0,1)"), INVALID, "key=value"),
        (dict(optimizer="adam(lr=nan)"), INVALID, "lr must be"),
        (dict(optimizer="adam(lr=1"), INVALID, "must end with ')'"),
        (dict(init="gauss"), INVALID, "unknown initializer 'gauss'"),
        (dict(shape=[2, -1]), INVALID, "dimension 1 is negative"),
        (dict(shape=[2**40, 2**40]), INVALID, "more than 2^40 elements"),
        (dict(shape=[1] * 9), INVALID, "at most 8 dimensions"),
        (dict(shape=[2**30]), "RESOURCE_EXHAUSTED", "memory budget"),
        (dict(shape=[2], width=2), INVALID, "not both"),
        (dict(width=-1), INVALID, "width is 1 to 65536"),
        (dict(dtype=99), INVALID, "unknown dtype 99"),
        (dict(dtype="DTYPE_INT64", optimizer="sgd"), INVALID, "float32 and not int64"),
        (dict(reduce=7), INVALID, "unknown reduction 7"),
        (dict(scale=math.nan), INVALID, "scale"),
        (dict(name="a\nb"), INVALID, "control characters"),
        (dict(name="x" * 256), INVALID, "at most 255 bytes"),
        (dict(name="w", shape=[4], optimizer="sgd"), CONFLICT, "[4]"),
        (dict(name="w", shape=[3], optimizer="adam"), CONFLICT, "adam"),
    ]
    check(cases, lambda name="new", **definition: client.declare(name, **definition))
    assert refusal(client.call, "Declare") == (INVALID, "the definition is missing")
    assert client.call("Status").job.variables == 3


def test_bad_trainers_and_barriers_are_explained(client):
    cases = [
        (dict(), CONFLICT, "an observer has no rank"),
        (dict(trainer=pb.Trainer(rank=0)), INVALID, "a trainer needs rules"),
        (dict(trainer=trainer(2, 2)), INVALID, "rank 2 is outside this run"),
        (dict(trainer=trainer(0, 1, mode="eager")), INVALID, "unknown mode 'eager'"),
        (dict(trainer=trainer(0, 1, lease=math.nan)), INVALID, "a lease is"),
        (dict(trainer=trainer(0, 1), kind=9), INVALID, "unknown kind of barrier 9"),
        (dict(trainer=trainer(0, 1), kind="KIND_STEP", step=pb.Step(weight=-1)), INVALID, "weight"),
        (dict(trainer=trainer(0, 1), kind="KIND_STEP", step=pb.Step(state=bytes(4097))), INVALID, "4096"),
        (dict(trainer=trainer(0, 2)), CONFLICT, "a run of 1 trainer, sync, but this call is for 2"),
        (dict(trainer=trainer(0, 1), request_id="x" * 256), INVALID, "request id"),
    ]
    check(cases, lambda **fields: client.call("Barrier", **fields))


def test_a_reply_beyond_the_limit_is_refused_with_advice(client):
    client.declare("wide", width=65536)
    code, message = refusal(client.prefetch, "wide", range(257))
    assert (code, "ask for fewer" in message) == ("RESOURCE_EXHAUSTED", True)


def test_malformed_messages_are_refused(client):
    for method in METHODS:
        for message in b"\xff", b"\x0a\x7fshort", b"\x0a\x02\xc3\x28", b"\x0a\x03a\0b":
            code, words = refusal(raw, client, method, message)
            assert (code, f"malformed ps.v1.{method}Request" in words) == (INVALID, True), words


def test_a_call_without_a_request_or_to_an_unknown_method_is_refused(client):
    silent = client.channel.stream_unary("/ps.v1.ParameterServer/Get")
    assert refusal(silent, iter([]), timeout=TIMEOUT) == (INVALID, "the call has no request")
    assert refusal(raw, client, "Explode", b"") == ("UNIMPLEMENTED", "psd has no such method")


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_message_is_refused(client, compression):
    request = pb.SendRequest(name="t", ids=[7] * 1000, values=floats([1] * 2000))
    code, message = refusal(client.stub.Send, request, compression=compression, timeout=TIMEOUT)
    assert (code, "ompress" in message) == ("UNIMPLEMENTED", True)


def test_damaged_requests_get_an_answer_and_touch_no_other_job(client):
    generator = random.Random(1)
    job = "scratch"
    client.call("Declare", job=job, definition=pb.Definition(name="t", width=1, optimizer="adam"))
    requests = {
        "Declare": pb.DeclareRequest(definition=pb.Definition(name="v", shape=[2, 3], optimizer="sgd(lr=1)")),
        "Send": pb.SendRequest(name="t", ids=[1, 2], values=floats([1, 2]), request_id="id"),
        "Get": pb.GetRequest(name="v", blocks=[0]),
        "Prefetch": pb.PrefetchRequest(name="t", ids=[1, 2]),
    }
    codes = set()
    for method, request in generator.choices(list(requests.items()), k=600):
        message = bytearray(request.SerializeToString())
        for _ in range(generator.randint(1, 3)):
            message[generator.randrange(len(message))] = generator.randrange(256)
        try:
            raw(client, method, pb.StatusRequest(job=job).SerializeToString() + message)
        except grpc.RpcError as error:
            assert error.details()
            codes.add(error.code().name)
    assert {INVALID, MISSING} <= codes <= {INVALID, MISSING, CONFLICT, "RESOURCE_EXHAUSTED"}
