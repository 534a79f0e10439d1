"""The phases of a checkpoint, and fetch, load and replace, when a client breaks docs/protocol.md."""

import math
import struct

import pytest
from support.frames import Op, Status, Stream
from support.stock import control, floats, refusal

FETCH, LOAD, SCAN, REPLACE = 23, 24, 25, 26
W, T, NARROW = range(3)


@pytest.fixture
def client(processes, stock, tmp_path):
    client = stock(processes.shard("--data-dir", tmp_path / "data"))
    client.declare("w", shape=[2], init="constant(val=1)", optimizer="sgd(lr=1)")
    client.declare("t", width=1, optimizer="sgd(lr=1)")
    client.declare("narrow", width=1, optimizer="sgd(lr=1)", storage="DTYPE_BFLOAT16")
    return client


@pytest.fixture
def stream(client):
    stream = Stream(client)
    stream.hello(1)
    yield stream
    stream.outgoing.put(None)


def check(answer, status, words):
    assert (answer.status, words in answer.payload.decode()) == (status, True), answer


def test_a_phase_out_of_turn_is_refused_and_a_proper_checkpoint_follows(client):
    def phase(name, ticket=7, **fields):
        return client.call("Checkpoint", phase=f"PHASE_{name}", ticket=ticket, **fields)

    def check_refused(code, words, *arguments, **fields):
        found = refusal(phase, *arguments, **fields)
        assert found[0] == code and words in found[1], found

    check_refused("DEADLINE_EXCEEDED", "not prepared", "SAVE", id=1)
    check_refused("NOT_FOUND", "no job 'typo'", "PREPARE", job="typo")
    assert refusal(client.call, "Checkpoint", phase=99)[0] == "INVALID_ARGUMENT"
    assert phase("PREPARE").id == 1
    check_refused("UNAVAILABLE", "under way", "PREPARE", ticket=8)
    check_refused("INVALID_ARGUMENT", "checkpoint 0 cannot follow", "SAVE", id=0)
    check_refused("INVALID_ARGUMENT", "cannot follow", "SAVE", id=2**64 - 1)
    phase("SAVE", id=1)
    phase("COMMIT", id=1)
    assert [(found.id, found.state) for found in phase("LIST").checkpoints] == [(1, 0)]


def test_a_bad_load_fails_alone_and_changes_nothing(client, stream):
    stream.do(Op.ATTACH, control.Attach())
    for number, name in enumerate(["w", "t", "narrow"]):
        stream.do(Op.OPEN, control.Open(name=name), variable=number)
    one, two = floats([5]), floats([5, 6])
    for variable, batch, status, words in [
        (W, dict(keys=[0]), Status.INVALID, "a batch has values"),
        (W, dict(keys=[0], values=one), Status.INVALID, "4 bytes of values came where 8 belong"),
        (W, dict(keys=[1], values=two), Status.INVALID, "no block 1"),
        (W, dict(keys=[0, 0], values=two), Status.INVALID, "one block at a time"),
        (W, dict(keys=[0], removes=True), Status.INVALID, "one block at a time"),
        (W, dict(keys=[0], values=two, plane=1), Status.INVALID, "no plane 1"),
        (W, dict(keys=[0], values=two, plane=2**31), Status.INVALID, "a plane below"),
        (W, dict(keys=[0], values=floats([5, math.nan])), Status.NOT_FINITE, "NaN"),
        (T, dict(keys=[1, 2], values=two, updates=[1]), Status.INVALID, "all keys or none"),
        (T, dict(keys=[1, 2], values=one), Status.INVALID, "where 8 belong"),
        (NARROW, dict(keys=[1, 2], values=struct.pack("<2H", 0x3F80, 0x7F80)), Status.NOT_FINITE, "infinite"),
    ]:
        check(stream.ask(LOAD, control.Batch(**batch), variable=variable), status, words)
    check(stream.ask(SCAN, control.Scan(position=1), variable=W), Status.INVALID, "no block 1")
    assert client.get("w") == [1, 1]
    assert client.prefetch("t", [1, 2]) == client.prefetch("narrow", [1, 2]) == [0, 0]


def test_a_fetch_needs_a_checkpoint_and_gives_nothing_beyond_the_end(client, stream):
    check(stream.ask(FETCH, control.Fetch(id=1)), Status.NOT_FOUND, "no checkpoint 1")
    client.call("Checkpoint")
    assert stream.do(FETCH, control.Fetch(id=1, manifest=True)).startswith(b"{")
    assert stream.do(FETCH, control.Fetch(id=1, offset=2**64 - 1)) == b""


def test_a_replace_out_of_turn_leaves_the_job_as_it_is(client, stream):
    check(stream.ask(REPLACE, control.Replace()), Status.MISUSE, "needs an identity")
    stream.do(Op.ATTACH, control.Attach())
    check(stream.ask(REPLACE, control.Replace(identity=3)), Status.MISUSE, "has not attached")
    check(stream.ask(REPLACE, control.Replace(phase="PHASE_FINISH", step=9)), Status.MISUSE, "not replacing")
    assert (client.get("w"), client.call("Status").job.step) == ([1, 1], 0)


def test_a_job_whose_restore_stopped_half_way_is_neither_served_nor_saved_until_it_is_restored(
    client, stream
):
    client.call("Checkpoint")
    stream.do(REPLACE, control.Replace(identity=3))
    stream.do(Op.ATTACH, control.Attach(identity=3))
    check(stream.ask(REPLACE, control.Replace(phase="PHASE_FINISH", step=-1)), Status.INVALID, "out of range")
    stream.do(Op.LEAVE, control.Leave())
    code, message = refusal(client.get, "w")
    assert code == "FAILED_PRECONDITION" and "stopped half way; restore it again" in message
    assert refusal(client.call, "Checkpoint")[0] == "NOT_FOUND"
    client.call("Checkpoint", phase="PHASE_RESTORE", id=1)
    assert client.get("w") == [1, 1]
