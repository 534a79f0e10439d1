"""The mail operations refuse what docs/protocol.md forbids, and hold nothing outside the budget."""

import itertools
import random
import runpy
import tempfile
import types

import pytest
from grpc_tools import protoc
from support.frames import Op, Record, Status, Stream
from support.processes import ROOT
from support.stock import control, trainer
from support.waiting import until

with tempfile.TemporaryDirectory() as directory:
    assert protoc.main(["protoc", f"-I{ROOT}/protos", f"--python_out={directory}", "mail.proto"]) == 0
    mail = types.SimpleNamespace(**runpy.run_path(f"{directory}/mail_pb2.py"))

MEMBERS, POST, POST_BLOCK, TAKE, TAKE_BLOCK, RELEASE, ABORT_STEP, COLLECT, FLUSH = MAIL_OPS = range(29, 38)
MESSAGE, CALL, ANSWER, TENSOR = range(4)
PEER_GONE = 22
SMALL, BLOCK = 64 << 10, 256 << 10
identities = itertools.count(1)


@pytest.fixture
def client(processes, stock):
    return stock(processes.shard("--memory", "16M"))


@pytest.fixture
def enter(client):
    """enter(rank, trainers) joins a run, or with no arguments observes."""
    streams = []

    def enter(rank=0, trainers=0, job="", **rules):
        streams.append(stream := Stream(client))
        stream.hello(next(identities), job=job)
        rules = trainer(rank, trainers, **rules).rules if trainers else None
        stream.do(Op.ATTACH, control.Attach(create=True, rank=rank, rules=rules))
        return stream

    yield enter
    for stream in streams:
        stream.outgoing.put(None)


def test_malformed_mail_is_refused_in_words(enter):
    stream = enter(0, 1)
    stream.do(POST, mail.Parcel(kind=TENSOR, key="k", size=BLOCK + 1), step=1)
    for op, payload, fields, status, words in [
        (POST, mail.Parcel(kind=4), {}, Status.PROTOCOL, "out of range"),
        (POST, mail.Parcel(rank=4096), {}, Status.PROTOCOL, "out of range"),
        (POST, mail.Parcel(), dict(step=-1), Status.PROTOCOL, "out of range"),
        (POST, mail.Parcel(size=2**64 - 1), {}, Status.PROTOCOL, "out of range"),
        (POST, mail.Parcel(size=2**40), {}, Status.EXHAUSTED, "memory budget"),
        (POST, mail.Parcel(size=9, body=b"short"), {}, Status.PROTOCOL, "cannot come with 5"),
        (POST, mail.Parcel(), dict(step=1), Status.PROTOCOL, "mail id is in use"),
        (POST, mail.Parcel(rank=1), {}, PEER_GONE, "rank 1 is not in the run"),
        (POST, mail.Parcel(name="n" * 5000), {}, PEER_GONE, "no trainer is named"),
        (POST, mail.Parcel(kind=CALL, key="h" * 256), {}, Status.INVALID, "255 bytes"),
        (TAKE, mail.Parcel(kind=TENSOR), {}, Status.INVALID, "key"),
        (POST_BLOCK, bytes(BLOCK), dict(step=2), Status.PROTOCOL, "no parcel"),
        (POST_BLOCK, b"x", dict(step=1, index=1), Status.PROTOCOL, "out of turn"),
        (POST_BLOCK, bytes(BLOCK + 1), dict(step=1), Status.PROTOCOL, "cannot have"),
        (POST_BLOCK, b"x", dict(step=1, index=2**32 - 1), Status.PROTOCOL, "no parcel"),
        (TAKE_BLOCK, b"", dict(step=1), Status.PROTOCOL, "no parcel"),
        (COLLECT, mail.Collect(kind=5), dict(step=1), Status.INVALID, "no way to combine"),
        (COLLECT, mail.Collect(dtype=10), dict(step=1), Status.INVALID, "no dtype"),
        (COLLECT, mail.Collect(count=2**32 - 1), dict(step=1), Status.INVALID, "at most"),
        (COLLECT, mail.Collect(count=2, values=b"1234"), dict(step=1), Status.PROTOCOL, "4 bytes"),
        (COLLECT, mail.Collect(), dict(step=0), Status.PROTOCOL, "out of turn"),
        (COLLECT, mail.Collect(), dict(step=2**63 - 1), Status.PROTOCOL, "out of turn"),
    ]:
        answer = stream.ask(op, payload, **fields)
        assert (answer.status, words in answer.payload.decode()) == (status, True), answer


def test_an_observer_can_only_list_and_flush(enter):
    enter(0, 1)
    stream = enter()
    assert [op for op in MAIL_OPS if stream.ask(op).status != Status.MISUSE] == [MEMBERS, FLUSH]


def test_only_the_callee_can_answer_a_call_and_only_once(enter):
    caller, callee, other = (enter(rank, 3) for rank in range(3))
    caller.do(POST, mail.Parcel(kind=CALL, rank=1, key="f"), step=7)
    for stream, body in (other, b"a"), (callee, b"b"), (callee, b"c"):
        stream.do(POST, mail.Parcel(kind=ANSWER, rank=0, call=7, size=1, body=body))
    delivery = mail.Delivery.FromString(caller.do(TAKE, mail.Parcel(kind=ANSWER), step=8))
    assert [(parcel.rank, parcel.body) for parcel in delivery.parcels] == [(1, b"b")]


def fill_budget(stream):
    """With the answers to its own calls, which never wait, so that less than a kilobyte is left."""
    mail_ids = itertools.count(1)
    for size in (2**power for power in range(23, 7, -1)):
        body = bytes(size * (size <= SMALL))
        while (
            stream.ask(POST, mail.Parcel(kind=CALL, key="f"), step=(call := next(mail_ids))).status
            == Status.OK
        ):
            answer = mail.Parcel(kind=ANSWER, call=call, size=size, body=body)
            if stream.ask(POST, answer, step=next(mail_ids)).status != Status.OK:
                break


def test_rounds_that_nobody_reads_and_aborted_steps_stop_at_the_budget(enter):
    stream = enter(0, 2)
    fill_budget(stream)
    statuses = []
    for number in range(1, 301):
        share = stream.number(Record(COLLECT, step=number))
        stream.write(share, Record(Op.CANCEL, sequence=share.sequence))
        statuses.append(stream.read().status)
    assert statuses[0] == Status.CANCELLED and Status.CANCELLED not in statuses[256:]
    assert stream.ask(ABORT_STEP, step=1).status == Status.EXHAUSTED


def random_record(generator, slot):
    def number(most, bits):
        return generator.randrange(most) if generator.random() < 0.97 else generator.getrandbits(bits)

    op, step, index, payload = (
        generator.choice([*MAIL_OPS, POST, POST, TAKE]),
        number(6, 63),
        number(2, 32),
        b"",
    )
    if op in (POST, TAKE):
        size = generator.choice([0, 5, SMALL + 1, BLOCK + 5, number(9, 64)])
        payload = mail.Parcel(
            kind=number(4, 31),
            rank=number(3, 32),
            key=generator.choice("ab"),
            step=number(20, 63) if generator.random() < 0.1 else 99,
            call=number(6, 64),
            status=number(2, 32),
            size=size,
            body=bytes(size if size <= SMALL else 0),
        ).SerializeToString()
    elif op == POST_BLOCK:
        payload = bytes(generator.choice([5, SMALL + 1, BLOCK]))
    elif op == ABORT_STEP and generator.random() < 0.02:
        step = 99
    elif op == COLLECT:
        values = generator.randbytes(generator.choice([0, 1, 1, 1, 4]))
        terms = dict(kind=number(5, 31), dtype=generator.choice([0, 8, 8, 9]), root=number(3, 32))
        share = mail.Collect(count=number(2, 32), values=values, joins=generator.random() < 0.5, **terms)
        payload = share.SerializeToString()
    return Record(op, slot=slot, step=step, variable=number(3, 32), index=index, payload=payload)


def test_random_mail_among_trainers_that_come_and_go_gives_all_its_memory_back(enter, client):
    unused = client.call("Status").memory_used
    for seed in range(8):
        generator = random.Random(seed)
        streams = [enter(rank, 3, elastic=True) for rank in range(3)]
        for turn in range(60):
            stream = streams[rank := generator.randrange(3)]
            stream.write(*(stream.number(random_record(generator, 1 + 8 * turn + i)) for i in range(8)))
            settle(stream, Op.PING)
            if generator.random() < 0.1:
                if generator.random() < 0.5:
                    settle(stream, Op.COMPLETE)
                leave(stream)
                streams[rank] = enter(rank, 3, elastic=True)
        for stream in streams:
            settle(stream, Op.COMPLETE)
            leave(stream)
    until(lambda: client.call("Status").memory_used == unused)
    enter(0, 1).do(POST, mail.Parcel(size=15 << 20))


def leave(stream):
    """The server then forgets the client, with its receipts."""
    settle(stream, Op.LEAVE)
    stream.finish()


def settle(stream, op):
    """Reads up to the answer to this operation, which must succeed. Earlier failures must have words."""
    stream.write(stream.number(Record(op)))
    while (answer := stream.read()).op != op:
        assert answer.status == Status.OK or answer.payload.decode()
    assert answer.status == Status.OK, answer
