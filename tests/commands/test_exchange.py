"""The Exchange stream does what docs/protocol.md says, and survives what that page forbids."""

import itertools
import math
import random
import struct

import grpc
import pytest
from support.frames import BFLOAT16, CONTINUES, Op, Record, Status, Stream, frame_of, ids
from support.stock import control, floats, pb, refusal, trainer

W, T = 0, 1  # the numbers that the variables are bound to
identities = itertools.count(1000)


@pytest.fixture
def client(processes, stock):
    """Afterwards `w` and `t` have their values, and still take a gradient."""
    client = stock(processes.shard("--memory", "256M"))
    client.declare("w", shape=[3], init="constant(val=1)", optimizer="sgd(lr=1)")
    client.declare("t", width=2, optimizer="sgd(lr=1)")
    client.declare("n", optimizer="add")
    client.send("t", [5, 6], ids=[7], assign=True)
    yield client
    assert (client.get("w"), client.prefetch("t", [7, 8])) == ([1, 1, 1], [5, 6, 0, 0])
    client.send("w", [1, 2, 3])
    assert client.get("w") == [0, -1, -2]


@pytest.fixture
def dial(client):
    streams = []

    def dial(**options):
        streams.append(Stream(client, **options))
        return streams[-1]

    yield dial
    for stream in streams:
        stream.outgoing.put(None)


def enter(stream, *names, identity=None, job="", **attach):
    """Greets, attaches, and binds the variables to 0, 1 and so on. Returns the server's start."""
    welcome = control.Welcome.FromString(stream.hello(identity or next(identities), job=job).payload)
    stream.do(Op.ATTACH, control.Attach(**attach))
    for number, name in enumerate(names):
        stream.do(Op.OPEN, control.Open(name=name), variable=number)
    return welcome.start


def test_the_handshake_agrees_on_the_lower_version_and_known_features(dial):
    welcome = control.Welcome.FromString(dial().hello(1, protocol=9, features=1 << 63).payload)
    assert (welcome.protocol, welcome.features, welcome.credit) == (1, 0, 16 << 20)


def test_a_bad_hello_is_answered_with_the_reason(dial):
    start = enter(dial())
    for fields, status, words in [
        (dict(protocol=0), Status.PROTOCOL, b"protocol version"),
        (dict(shard=1, shards=2), Status.CONFLICT, b"it is shard 0/1"),
        (dict(job="a\tb"), Status.INVALID, b"control characters"),
        (dict(start=start ^ 2), Status.RESTARTED, b"restarted"),
        (dict(start=start), Status.EXPELLED, b"forgotten"),
    ]:
        answer = dial().hello(1, **fields)
        assert (answer.status, words in answer.payload) == (status, True), answer


def test_operations_share_a_frame_and_longer_records_are_understood(dial):
    stream = dial()
    enter(stream, "n", "t")
    records = [
        Record(Op.SEND, slot=0, sequence=50, payload=floats([2])),
        Record(Op.SEND, slot=1, sequence=50, payload=floats([3])),
        Record(Op.GET, slot=2, sequence=50),
        Record(Op.PREFETCH, slot=3, sequence=50, variable=T, index=2, payload=ids(8, 7)),
    ]
    stream.write(*records, record_size=56)
    assert [(answer.slot, answer.status, answer.payload) for answer in stream.finish()] == [
        (0, Status.OK, b""),
        (1, Status.OK, b""),
        (2, Status.OK, floats([5])),
        (3, Status.OK, floats([0, 0, 5, 6])),
    ]


def test_a_resend_on_a_new_connection_is_answered_and_not_applied(client, dial):
    old, new = dial(), dial()
    start = enter(old, "n", identity=5)
    old.do(Op.SEND, floats([1]), slot=3, sequence=9)
    assert new.hello(5, start=start).status == Status.OK
    new.do(Op.SEND, floats([1]), slot=3, sequence=9)
    new.write(Record(Op.SEND, slot=3, sequence=8, payload=floats([1])))
    assert new.finish() == []
    assert refusal(old.ask, Op.SEND, floats([1])) == ("UNAVAILABLE", "this client has connected again")
    assert client.get("n") == [1]


def test_gradients_whose_step_never_comes_are_dropped_with_a_warning(processes, stock):
    client = stock(shard := processes.shard())
    client.declare("w", shape=[1], optimizer="sgd(lr=1)")
    stream = Stream(client)
    enter(stream, "w", rules=trainer(0, 1).rules)
    stream.do(Op.SEND, floats([1]))
    assert stream.do(Op.GET, step=1) == floats([0])
    assert stream.do(Op.GET, step=2) == floats([0])
    assert client.call("Status").job.dropped_gradients == 1
    stream.finish()
    shard.stop()
    assert "rank 0 went on without taking step 1 here" in shard.log and "taking step 2" not in shard.log


def test_a_parked_operation_lets_others_pass_explains_itself_and_can_be_cancelled(dial):
    stream = dial()
    enter(stream, "w", rules=trainer(0, 2).rules)
    stream.write(Record(Op.BARRIER, slot=1, sequence=7, step=1))
    assert stream.do(Op.GET) == floats([1, 1, 1])
    assert "rank 1 to reach the barrier" in control.Pulse.FromString(stream.do(Op.PING)).waiting
    answer = stream.ask(Op.CANCEL, slot=1, sequence=7)
    assert (answer.op, answer.slot, answer.status) == (Op.BARRIER, 1, Status.CANCELLED)


def test_a_bad_operation_fails_alone_with_the_reason(dial):
    stream = dial()
    enter(stream, "w", "t")
    three, tune = floats([1, 2, 3]), control.Tune(settings="rate=1")
    for op, payload, fields, status, words in [
        (0, b"", {}, Status.PROTOCOL, "does not know operation 0"),
        (200, b"", {}, Status.PROTOCOL, "does not know operation 200"),
        (Op.SEND, three, dict(variable=9), Status.NOT_FOUND, "no such variable"),
        (Op.SEND, three, dict(index=1), Status.INVALID, "block 1"),
        (Op.SEND, floats([1, 2]), {}, Status.INVALID, "8 bytes of values came where 12 belong"),
        (Op.SEND, three, dict(flags=CONTINUES), Status.CANCELLED, "an earlier part of this call"),
        (Op.SEND, floats([1, math.nan, 1]), {}, Status.NOT_FINITE, "element 1"),
        (Op.ASSIGN, three + b"\0", {}, Status.INVALID, "13 bytes"),
        (Op.GET, b"", dict(variable=T), Status.INVALID, "it is a table"),
        (Op.SEND_ROWS, ids(7) + three, dict(index=1), Status.INVALID, "it is a dense variable"),
        (Op.SEND_ROWS, ids(7) + three, dict(variable=T, index=1), Status.INVALID, "12 bytes"),
        (Op.ASSIGN_ROWS, ids(7), dict(variable=T, index=2**32 - 1), Status.PROTOCOL, "cannot hold"),
        (Op.TUNE, tune, {}, Status.INVALID, "no setting 'rate'"),
        (Op.TUNE, b"\xff", {}, Status.PROTOCOL, "malformed ps.v1.Tune"),
        (Op.DECLARE, b"", dict(variable=2), Status.INVALID, "the definition is missing"),
        (Op.OPEN, control.Open(name="w"), dict(variable=2**32 - 1), Status.EXHAUSTED, "at most"),
        (Op.ATTACH, control.Attach(step=-1), {}, Status.INVALID, "out of range"),
        (Op.STEP, b"", {}, Status.MISUSE, "an observer has no rank"),
    ]:
        answer = stream.ask(op, payload, **fields)
        assert (answer.status, words in answer.payload.decode()) == (status, True), answer
    assert stream.do(Op.GET) == floats([1, 1, 1])


def test_bfloat16_is_the_upper_half_of_a_float32(client, dial):
    stream = dial()
    enter(stream, "n", "t")
    stream.do(Op.SEND, b"\xc0\x3f", flags=BFLOAT16)
    assert client.get("n") == [1.5]
    assert stream.do(Op.GET, flags=BFLOAT16) == b"\xc0\x3f"
    assert stream.do(Op.PREFETCH, ids(7), flags=BFLOAT16, variable=T, index=1) == b"\xa0\x40\xc0\x40"


def test_a_bad_operation_in_bfloat16_fails_alone_with_the_reason(client, dial):
    client.declare("i", shape=[3], dtype="DTYPE_INT32")
    client.declare("wide", width=1024, optimizer="add")
    stream = dial()
    enter(stream, "w", "t", "i", "wide")
    one, infinity = b"\x80\x3f", b"\x80\x7f"
    for op, payload, fields, status, words in [
        (Op.SEND, one * 2 + b"\0", {}, Status.PROTOCOL, "5 bytes cannot be a gradient"),
        (Op.SEND, bytes(516 << 10), {}, Status.PROTOCOL, "528384 bytes cannot be a gradient"),
        (Op.SEND, b"", {}, Status.INVALID, "0 bytes"),
        (Op.SEND, floats([1, 2, 3]), {}, Status.INVALID, "where 12 belong"),
        (Op.SEND, one * 2 + infinity, {}, Status.NOT_FINITE, "element 2"),
        (Op.SEND, one * 3, dict(variable=2), Status.INVALID, "no optimizer"),
        (Op.SEND_ROWS, ids(7) + one, dict(variable=T, index=1), Status.INVALID, "where 8 belong"),
        (Op.SEND_ROWS, ids(7), dict(variable=T, index=2), Status.PROTOCOL, "cannot hold"),
        (Op.ASSIGN, one * 3, {}, Status.PROTOCOL, "cannot be a gradient"),
        (Op.ASSIGN_ROWS, ids(7) + one * 2, dict(variable=T, index=1), Status.PROTOCOL, "cannot be"),
        (Op.GET, b"", dict(variable=2), Status.INVALID, "only float32"),
        (Op.PREFETCH, ids(*range(130)), dict(variable=3, index=130), Status.INVALID, "more than one answer"),
    ]:
        answer = stream.ask(op, payload, flags=BFLOAT16, **fields)
        assert (answer.status, words in answer.payload.decode()) == (status, True), answer
    assert stream.do(Op.GET, flags=BFLOAT16) == one * 3


def test_lanes_share_their_clients_variables_but_have_slots_of_their_own(client, dial):
    first, second = dial(), dial()
    start = enter(first, "n", identity=5)
    assert second.hello(5, start=start, lane=31).status == Status.OK
    for stream in first, second, first, second:
        stream.do(Op.SEND, floats([1]), slot=3, sequence=9)
    assert client.get("n") == [2]
    answer = dial().hello(5, start=start, lane=32)
    assert (answer.status, answer.payload) == (Status.PROTOCOL, b"a client has at most 32 lanes")


def test_a_malformed_frame_ends_its_stream_with_the_reason_and_no_other(dial):
    bystander = dial()
    enter(bystander, "w")
    send = frame_of(Record(Op.SEND, sequence=99, payload=floats([1, 2, 3])))
    huge = Record(Op.SEND, sequence=99, payload=bytes((516 << 10) + 8))
    for frame, words in [
        (b"\xff", "not a protobuf message"),
        (send.SerializeToString()[:-5], "not a protobuf message"),
        (pb.Frame(records=send.records, payload=send.payload), "records of size 0"),
        (pb.Frame(records=send.records, payload=send.payload, record_size=8), "records of size 8"),
        (pb.Frame(records=send.records + b"x", payload=send.payload, record_size=40), "41 bytes of records"),
        (pb.Frame(records=send.records, payload=send.payload[:12], record_size=40), "claims 12 bytes"),
        (frame_of(huge), "528384 allowed"),
        (frame_of(Record(Op.GET, slot=65536, sequence=99)), "slot 65536"),
        (frame_of(Record(Op.GET)), "sequence number 0"),
    ]:
        stream = dial()
        enter(stream, "w")
        stream.outgoing.put(frame if isinstance(frame, bytes) else frame.SerializeToString())
        code, message = refusal(stream.read)
        assert (code, words in message) == ("INVALID_ARGUMENT", True), message
    assert bystander.do(Op.GET) == floats([1, 1, 1])


def test_a_stream_must_begin_with_a_hello_and_be_uncompressed(dial):
    assert refusal(dial().ask, Op.GET) == ("INVALID_ARGUMENT", "a connection begins with a hello")
    assert "malformed ps.v1.Hello" in refusal(dial().ask, Op.HELLO, b"\xff")[1]
    assert "ompress" in refusal(dial(compression=grpc.Compression.Gzip).hello, 1, job="x" * 200)[1]


def random_record(generator):
    """Mostly near enough to the truth to get past the first checks."""

    def number(bits, signed=False):
        edges = [2**bits - 1, generator.getrandbits(bits)]
        value = generator.choice(edges) if generator.random() < 0.1 else generator.choice([0, 0, 1, 1, 2])
        return value - 2**bits if signed and value >= 2 ** (bits - 1) else value

    definition = pb.Definition(name=generator.choice("abc"), shape=[number(4)], optimizer="adam")
    messages = [
        control.Declaration(definition=definition, hold=generator.random() < 0.5, token=number(64)),
        control.Open(name=generator.choice("abcwt"), token=number(64), abandon=generator.random() < 0.3),
        control.Attach(create=True, rules=trainer(0, number(3)).rules, rank=number(32, True), run=number(64)),
        control.Tune(settings="lr=0.5"),
        pb.Step(weight=generator.choice([0, 1, -1, math.inf])),
    ]
    values = [floats([1, 2, 3]), ids(number(64, True)) + floats([1, 2]), ids(1, 1) + floats([1] * 4), ids(3)]
    noise = generator.randbytes(generator.choice([1, 12, 16, 100]))
    payload = generator.choice([b"", noise, *values, *(message.SerializeToString() for message in messages)])
    op = generator.choice([op for op in range(Op.PING, 24) if op != Op.LEAVE or generator.random() < 0.1])
    return Record(op, number(8), number(16), 0, 1, number(64, True), number(32), number(32), payload)


def enter_scratch_job(stream, seed):
    rules = trainer(0, 1 + seed % 2, mode=["sync", "async", "stale:1"][seed % 3]).rules
    enter(stream, job=f"scratch {seed}", create=True, rules=rules if seed % 5 else None)
    for number, kind in (W, dict(name="w", shape=[3])), (T, dict(name="t", width=2)):
        definition = pb.Definition(optimizer="adam", **kind)
        stream.do(Op.DECLARE, control.Declaration(definition=definition), variable=number)


def test_random_records_are_each_answered_at_most_once_and_every_failure_has_words(dial):
    statuses = set()
    for seed in range(60):
        generator, stream = random.Random(seed), dial()
        enter_scratch_job(stream, seed)
        records = [random_record(generator) for _ in range(200)]
        for slot, record in enumerate(records, 1):
            record.slot = slot
        stream.write(*records)
        answers = stream.finish()
        assert len({answer.slot for answer in answers}) == len(answers) > 0, seed
        for answer in answers:
            assert answer.op == records[answer.slot - 1].op, seed
            assert answer.status == Status.OK or answer.payload.decode(), seed
            statuses.add(Status(answer.status))
    assert {Status.OK, Status.INVALID, Status.PROTOCOL, Status.NOT_FOUND} <= statuses
    assert Status.PENDING not in statuses


def test_damaged_frames_are_served_or_refused_as_invalid(dial):
    send = Record(Op.SEND, slot=1, sequence=1, payload=floats([1, 2, 3]))
    rows = Record(Op.SEND_ROWS, slot=2, sequence=1, variable=T, index=1, payload=struct.pack("<q2f", 7, 1, 2))
    codes = set()
    for seed in range(150):
        generator, stream = random.Random(seed), dial()
        enter_scratch_job(stream, seed)
        frame = bytearray(frame_of(send, rows).SerializeToString())
        for _ in range(generator.randint(1, 6)):
            frame[generator.randrange(len(frame))] = generator.randrange(256)
        stream.outgoing.put(bytes(frame) if seed % 10 else generator.randbytes(seed + 1))
        try:
            stream.finish()
        except grpc.RpcError as error:
            assert error.details(), seed
        codes.add(stream.call.code().name)
    assert codes == {"OK", "INVALID_ARGUMENT"}


@pytest.mark.parametrize("rank", [0, 4000])
def test_a_ping_tells_nothing_of_an_elastic_run_that_was_made_again_with_fewer_ranks(processes, stock, rank):
    shard = processes.shard("--shard=1/2")
    old, new = Stream(stock(shard)), Stream(stock(shard))
    for number, stream in enumerate([old, new], 1):
        stream.hello(number, shard=1, shards=2)
    rules = pb.Rules(trainers=2, elastic=True)
    old.do(Op.ATTACH, control.Attach(identity=1, create=True, rules=rules, rank=rank, run=1, gone=[0, 1]))
    old.do(Op.COMPLETE)
    new.do(Op.ATTACH, control.Attach(identity=1, rules=rules, rank=0, run=1, step=0))
    new.write(new.number(Record(Op.BARRIER, step=1)))
    assert "reach the barrier" in control.Pulse.FromString(new.do(Op.PING)).waiting
    assert control.Pulse.FromString(old.do(Op.PING)).waiting == ""
    old.finish()
    new.finish()


def test_the_work_of_a_cancelled_operation_is_not_taken_for_another_kinds(client, dial):
    stream = dial()
    enter(stream)
    for slot in range(1, 1000):
        client.declare("x", shape=[1], seed=1 << 40)
        drop = Record(Op.DROP, slot=slot, sequence=1, payload=control.Drop(name="x").SerializeToString())
        stream.write(drop, Record(Op.CANCEL, slot=slot, sequence=1))
        if stream.read().status == Status.CANCELLED:
            break
    else:
        raise AssertionError("no drop was cancelled")
    # The server numbers operations in 64 bits, in which this sequence number is the drop's again.
    answer = stream.ask(Op.FETCH, control.Fetch(id=1), slot=slot, sequence=1 + (1 << 43))
    assert (answer.status, answer.payload) == (Status.NOT_FOUND, b"there is no checkpoint 1")
