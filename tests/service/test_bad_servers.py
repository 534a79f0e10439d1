"""What libpsclient makes of a server that is no psd, or whose answers break docs/protocol.md."""

import signal
from dataclasses import replace

import grpc
import pytest
from impostor import Impostor
from support.frames import Op, Status, frame_of
from support.guarded import Caller
from support.processes import Processes
from support.stock import Client, control, floats, pb

SCAN = 25


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("shard")) as processes:
        shard = processes.shard("--transports=grpc")
        client = Client(shard.address)
        with client.channel:
            client.declare("w", shape=[1], optimizer="sgd(lr=1)")
            client.declare("t", width=1, optimizer="sgd(lr=1)")
        yield shard


@pytest.fixture
def impostor(shard):
    impostor = Impostor(shard, {})
    yield impostor
    impostor.close()


@pytest.fixture
def caller(processes, impostor):
    caller = Caller(processes, impostor.address, PS_OBSERVER=1)
    yield caller
    caller.close()


def saying(payload, **fields):
    payload = payload if isinstance(payload, bytes) else payload.SerializeToString()
    return lambda answer: replace(answer, payload=payload, **fields)


def check(outcome, status, *words):
    assert outcome[0] == status and all(word in outcome[1] for word in words), outcome


def test_a_bad_handshake_fails_at_once_and_names_the_shard(impostor, caller):
    for spoiler, words in [
        (lambda answer: (grpc.StatusCode.UNIMPLEMENTED, "Method not found!"), "this is no psd"),
        (lambda answer: b"HTTP/1.1 200 OK\r\n", "malformed frame"),
        (saying(b"\xff"), "malformed ps.v1.Welcome"),
        (saying(control.Welcome(protocol=2, start=1)), "it speaks protocol version 2, and this library 1"),
    ]:
        impostor.spoilers[Op.HELLO] = spoiler
        check(caller.attempt("connect"), "PS_PROTOCOL", f"shard 0 at {impostor.address}", words)


@pytest.mark.parametrize(
    "offer", ["shm:psd-", "shm:psd-name/short", f"shm:psd-{'n' * 200}/{'0' * 64}"], ids=range(3)
)
def test_a_malformed_offer_of_shared_memory_leaves_the_client_on_grpc(processes, impostor, caller, offer):
    more = control.Welcome(offers=[offer]).SerializeToString()  # protobuf merges the two
    impostor.spoilers[Op.HELLO] = lambda answer: replace(answer, payload=answer.payload + more)
    caller.do("connect open get")
    picky = Caller(processes, impostor.address, PS_OBSERVER=1, PS_TRANSPORTS="shm")
    check(picky.attempt("connect"), "PS_CONFLICT", "offer is malformed", "add grpc")
    picky.close()


def test_a_server_that_dies_between_its_offer_and_the_ring_is_not_blamed_for_lacking_shm(processes):
    shard = processes.shard()
    impostor = Impostor(shard, {})

    def restart_behind(welcome):
        del impostor.spoilers[Op.HELLO]
        shard.stop(signal.SIGKILL)
        shard.start()
        impostor.shard.channel.close()
        impostor.shard = Client(shard.address)
        return welcome

    impostor.spoilers[Op.HELLO] = restart_behind
    caller = Caller(processes, impostor.address, PS_TRANSPORTS="shm")
    check(caller.attempt("connect"), "PS_RESTARTED", "the server restarted")
    caller.close()
    impostor.close()


def test_a_malformed_answer_fails_its_call_alone(impostor, caller):
    caller.do("connect open")
    page = control.Batch
    for call, op, payload, words in [
        ("get", Op.GET, b"", "0 bytes where 4 belong"),
        ("get", Op.GET, floats([1] * 1000), "4000 bytes where 4 belong"),
        ("prefetch", Op.PREFETCH, b"abc", "3 bytes where 4 belong"),
        ("prefetch", Op.PREFETCH, floats([1, 2]), "8 bytes where 4 belong"),
        ("open", Op.OPEN, b"\xff", "malformed ps.v1.Binding"),
        ("list", Op.LIST, b"\xff", "malformed ps.v1.Listing"),
        ("progress", Op.PROGRESS, b"\xff", "malformed ps.v1.Progress"),
        ("scan", SCAN, page(keys=[1, 2], values=floats([1, 2])), "a page of table 't' is malformed"),
        ("scan", SCAN, page(keys=[1], values=floats([1, 2])), "a page of table 't' is malformed"),
    ]:
        impostor.spoilers[op] = saying(payload)
        check(caller.attempt(call), "PS_PROTOCOL", words)
        impostor.spoilers.clear()
        caller.do(call)


@pytest.mark.parametrize(
    "variable, words",
    [
        (None, "the definition is missing"),
        (pb.Variable(definition=pb.Definition(name="w", shape=[2**30, 2**30])), "2^40 elements"),
        (pb.Variable(definition=pb.Definition(name="w", dtype=99)), "unknown dtype 99"),
    ],
    ids=["none", "vast", "dtype"],
)
def test_an_impossible_definition_is_the_servers_fault_and_not_the_callers(impostor, caller, variable, words):
    impostor.spoilers[Op.OPEN] = saying(control.Binding(variable=variable))
    impostor.spoilers[Op.LIST] = saying(control.Listing(variables=[variable or pb.Variable()]))
    caller.do("connect")
    check(caller.attempt("open"), "PS_PROTOCOL", words)
    check(caller.attempt("list"), "PS_PROTOCOL", words)


def test_a_scan_or_a_listing_that_does_not_move_on_is_malformed(processes, impostor):
    caller = Caller(processes, impostor.address, PS_OBSERVER=1, PS_TIMEOUT=20)
    caller.do("connect open")
    impostor.spoilers[SCAN] = saying(control.Batch(next=5))
    check(caller.attempt("scan"), "PS_PROTOCOL", "malformed")
    impostor.spoilers[Op.LIST] = saying(control.Listing(variables=[dict(definition=dict(name="w"))]))
    check(caller.attempt("list"), "PS_PROTOCOL", "malformed")


def overlong(answer):
    frame = frame_of(answer)
    frame.payload = b""
    return frame.SerializeToString()


@pytest.mark.parametrize(
    "spoiler, words",
    [
        (lambda answer: b"\x0a\x7f", "it is not a protobuf message"),
        (lambda answer: pb.Frame(records=bytes(40), record_size=8).SerializeToString(), "records of size 8"),
        (overlong, "a record claims 4 bytes"),
        (lambda answer: replace(answer, op=Op.PING, payload=b"\xff"), "malformed ps.v1.Pulse"),
        (lambda answer: (grpc.StatusCode.INVALID_ARGUMENT, "slot 0 is misused"), "slot 0 is misused"),
    ],
    ids=["no protobuf", "short records", "no payload", "pulse", "refusal"],
)
def test_a_malformed_frame_fails_this_call_and_the_later_ones(impostor, caller, spoiler, words):
    caller.do("connect open")
    impostor.spoilers[Op.GET] = spoiler
    for call in "get", "prefetch":
        check(caller.attempt(call), "PS_PROTOCOL", f"shard 0 at {impostor.address}", words)


def test_answers_that_nobody_waits_for_are_ignored(impostor, caller):
    def with_strays(answer):
        wrong = replace(answer, status=Status.IO, payload=b"stray")
        return [replace(wrong, slot=2**32 - 1), replace(wrong, sequence=answer.sequence + 1), answer, wrong]

    impostor.spoilers[Op.GET] = with_strays
    caller.do("connect open get get")


def test_a_refusal_reaches_the_caller_as_text_whatever_its_bytes(impostor, caller):
    caller.do("connect open")
    impostor.spoilers[Op.GET] = saying(b"%s%n \xff " + "é".encode() * 100_000, status=Status.IO)
    check(caller.attempt("get"), "PS_IO", "get 'w' on shard 0", "%s%n \ufffd éé")


def test_pending_is_never_the_outcome_of_a_call(impostor, caller):
    caller.do("connect open")
    impostor.spoilers[Op.GET] = saying(b"later", status=Status.PENDING)
    check(caller.attempt("get"), "PS_PROTOCOL", "later")
