"""Each limit with its setting and its refusal, and clients that would take more than their share."""

import re
import resource
from pathlib import Path

import grpc
import pytest
from support.frames import Op, Record, Status, Stream
from support.guarded import Caller
from support.processes import SANITIZED, TIMEOUT, Cluster
from support.stock import control, floats, pb, refusal, trainer
from support.waiting import until

MIB = 1 << 20
BLOCK = 65536


def exhausted(call, *arguments, **fields):
    code, message = refusal(call, *arguments, **fields)
    assert code == "RESOURCE_EXHAUSTED", message
    return message


def test_names_jobs_and_variables_are_limited(processes, stock):
    shard = processes.shard("--max-name=8", "--max-jobs=2", "--max-variables=2")
    client = stock(shard)
    client.declare("12345678", shape=[1])
    assert "at most 8 bytes in a name; raise psd's --max-name" in exhausted(client.declare, "123456789")
    assert "--max-name" in exhausted(stock(shard, job="123456789").declare, "w")
    client.declare("second")
    assert "at most 2 variables in a job; raise psd's --max-variables" in exhausted(client.declare, "third")
    assert "--max-variables" in Cluster([shard]).psctl("declare", "third", "--shape=1", status=1).stderr
    assert not client.declare("second").created
    stock(shard, job="second").declare("w")
    assert "at most 2 jobs; raise psd's --max-jobs" in exhausted(stock(shard, job="third").declare, "w")
    Cluster([shard]).psctl("drop", "second")
    assert client.declare("third").created


def test_a_look_at_a_job_takes_no_room_for_it(processes, stock):
    client = stock(processes.shard("--max-jobs=1"))
    client.declare("w")
    stream = Stream(client)
    stream.hello(1, job="other")
    answer = stream.do(Op.ATTACH, control.Attach(look=True, create=True))
    assert not control.Attachment.FromString(answer).identity
    stream.finish()


def test_a_dropped_job_makes_room_for_another(processes, stock):
    cluster = processes.cluster(1, "--max-jobs=1")
    cluster.psctl("--job=old", "declare", "w", "--shape=1")
    cluster.psctl("--job=old", "drop", "--all")
    cluster.psctl("--job=new", "declare", "w", "--shape=1")
    assert list(stock(cluster.shards[0]).call("Status").jobs) == ["new"]


def test_what_was_saved_opens_under_lower_limits(processes, stock):
    shard = processes.shard("--data-dir=data")
    for name in ("a-long-name", "second"):
        stock(shard).declare(name, init="constant(val=2)")
    shard.stop()
    assert stock(processes.shard("--data-dir=data", "--max-name=8", "--max-variables=1")).get(
        "a-long-name"
    ) == [2]


def test_clients_are_limited_and_one_that_leaves_makes_room(processes, stock):
    shard = processes.shard("--max-clients=1")
    first, second = (Caller(processes, shard.address, PS_OBSERVER=1, PS_LANES=2) for _ in range(2))
    first.do("connect declare")
    status, message = second.attempt("connect")
    assert status == "PS_EXHAUSTED" and "at most 1 clients; raise psd's --max-clients" in message
    first.close()
    second.do("connect open")
    client = stock(shard)
    client.get("w", trainer=trainer(0, 2))
    assert "--max-clients" in exhausted(client.get, "w", trainer=trainer(1, 2))


def test_calls_that_wait_are_limited_and_their_places_come_back(processes, stock):
    shard = processes.shard("--max-parked=1")
    client = stock(shard)
    for job in ("first", "second"):
        waiting = client.start("Barrier", job=job, trainer=trainer(0, 2))
        until(lambda job=job: client.call("Status", job=job).job.run.barrier_holders)
        assert "--max-parked" in exhausted(client.call, "Barrier", job=f"{job}-unary", trainer=trainer(0, 2))
        caller = Caller(processes, shard.address, PS_JOB=f"{job}-library", PS_RANK=0, PS_TRAINERS=2)
        caller.do("connect")
        status, message = caller.attempt("barrier")
        assert status == "PS_EXHAUSTED" and "at most 1 calls that wait; raise psd's --max-parked" in message
        client.call("Barrier", job=job, trainer=trainer(1, 2))
        waiting.result()


def test_calls_that_wait_for_trainers_take_no_place_from_those_that_wait_for_the_server(processes, stock):
    shard = processes.shard("--max-parked=1", "--data-dir=data")
    client, cluster = stock(shard), Cluster([shard])
    waiting = client.start("Barrier", job="other", trainer=trainer(0, 2))
    until(lambda: client.call("Status", job="other").job.run.barrier_holders)
    for _ in range(5):
        client.declare("w", shape=[MIB])
        cluster.psctl("drop", "w")
    client.call("Barrier", job="other", trainer=trainer(1, 2))
    waiting.result()


def test_the_budget_counts_values_optimizer_state_and_waiting_gradients(processes, stock):
    client = stock(processes.shard("--memory=10M"))
    assert "--memory" in exhausted(client.declare, "values", shape=[3 * MIB])
    assert "--memory" in exhausted(client.declare, "states", shape=[MIB], optimizer="adam")
    client.declare("w", shape=[MIB], optimizer="sgd")
    client.send("w", [1] * MIB, trainer=trainer(0, 3))
    assert "--memory" in exhausted(client.send, "w", [1] * MIB, trainer=trainer(1, 3))
    assert client.call("Status").memory_used <= 10 * MIB


def peak(shard):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{shard.process.pid}/status").read_text())[1]) << 10


@pytest.fixture
def capped(processes):
    """A shard that cannot allocate more than 512 MiB, its threads' stacks included."""
    shard = processes.shard(
        "--threads=2", "--memory=32M", "--max-message=1M", "--transport-memory=32M", MALLOC_ARENA_MAX=2
    )
    if not SANITIZED:  # a sanitizer reserves terabytes
        resource.prlimit(shard.process.pid, resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
    yield shard
    assert SANITIZED or peak(shard) < 128 * MIB


def entered(client, identity, *names):
    stream = Stream(client)
    stream.hello(identity)
    stream.do(Op.ATTACH, control.Attach(create=True))
    for number, name in enumerate(names):
        stream.do(Op.OPEN, control.Open(name=name), variable=number)
    return stream


def test_vast_declarations_are_refused(capped, stock):
    client = stock(capped)
    stream = entered(client, 1)
    for fields, words in [
        (dict(shape=[2**62]), "elements"),
        (dict(shape=[2**32, 2**32]), "elements"),
        (dict(shape=[2**16] * 8), "elements"),
        (dict(shape=[2**63 - 1, 2**63 - 1]), "elements"),
        (dict(shape=[2**40]), "--memory"),
        (dict(width=2**62), "width"),
        (dict(width=1, optimizer="sgd", admit_after=2, admit_memory=2**62), "memory"),
    ]:
        assert words in refusal(client.declare, "w", **fields)[1]
        answer = stream.ask(Op.DECLARE, control.Declaration(definition=pb.Definition(name="w", **fields)))
        assert answer.status in (Status.INVALID, Status.EXHAUSTED) and words.encode() in answer.payload
    stream.finish()
    assert client.call("Status").job.variables == 0


@pytest.mark.parametrize("size", [2 * MIB, 200 * MIB])
def test_an_oversized_message_is_refused(capped, stock, size):
    client = stock(capped)
    exhausted(client.call, "Send", name="w", values=bytes(size))
    stream = entered(stock(capped), 1)
    stream.outgoing.put(bytes(size))
    exhausted(stream.read)
    assert stock(capped).declare("w").created


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_message_is_refused_and_not_inflated(capped, stock, compression):
    client, bomb = stock(capped), bytes(130 * MIB)
    unary = client.channel.unary_unary("/ps.v1.ParameterServer/Send")
    stream = Stream(client, compression=compression)
    stream.outgoing.put(bomb)
    for code, message in [
        refusal(unary, bomb, timeout=TIMEOUT, compression=compression),
        refusal(stream.read),
    ]:
        assert code in ("UNIMPLEMENTED", "INVALID_ARGUMENT") and "ompress" in message
    assert client.declare("w").created


def test_a_client_that_floods_and_never_reads_is_slowed_and_harms_no_other(capped, stock, processes):
    client = stock(capped)
    client.declare("big", shape=[BLOCK], optimizer="add")
    deaf = entered(stock(capped), 1, "big")
    n_frames, ones = 600, floats([1] * BLOCK)  # more than the cap on the peak, in each direction
    for slot in range(0, 2 * n_frames, 2):
        deaf.write(
            deaf.number(Record(Op.SEND, slot=slot, payload=ones)), deaf.number(Record(Op.GET, slot=slot + 1))
        )
    until(lambda: client.get("big")[0])
    other = Caller(processes, capped.address, PS_TRANSPORTS="grpc")
    assert other.do("connect declare" + " send step get" * 100 + " complete") == -100
    assert client.get("big")[0] < n_frames
    assert [deaf.read().status for _ in range(2 * n_frames)] == [Status.OK] * 2 * n_frames
    assert client.get("big")[0] == n_frames
    deaf.finish()


@pytest.mark.slow
def test_a_stream_that_says_no_hello_is_ended(processes, stock):
    client = stock(processes.shard())
    greeted, silent = entered(client, 1), Stream(client)
    assert refusal(silent.read) == ("UNAVAILABLE", "no hello was accepted within 10 s")
    greeted.do(Op.STATUS)
    greeted.finish()
