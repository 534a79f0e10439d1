"""psd trusts nothing in a client's buffer, nor in the file that holds it."""

import contextlib
import fcntl
import mmap
import multiprocessing
import os
import socket
import struct

import numpy as np
import pytest
import rings
from support.frames import Op, Record, Status, Stream, ids
from support.stock import control, floats
from support.waiting import until

MAP, UNMAP, IN_REGION, IN_PAYLOAD = 40, 41, 128, 2**32 - 1
BLOCK, WIDTH, N_IDS = 65536, 64, 1024
SIZE = 4 * BLOCK
W, T = 0, 1  # the numbers that the variables are bound to


@pytest.fixture
def shard(processes):
    return processes.shard("--threads=1", "--buffer-memory=16M")


@pytest.fixture
def client(shard, stock):
    client = stock(shard)
    client.declare("w", shape=[BLOCK], optimizer="adam")
    client.declare("t", width=WIDTH, optimizer="rowwise_adagrad")
    client.declare("kept", shape=[2], optimizer="add")
    return client


@pytest.fixture
def connect(client):
    """connect() gives a Ring with both variables. One that was there all along must work at the end."""
    with contextlib.ExitStack() as stack:

        def connect(*names):
            identity = next(rings.identities)
            ring = stack.enter_context(contextlib.closing(rings.Ring(*rings.offer(client, identity))))
            ring.enter(identity, *names or ("w", "t"))
            return ring

        bystander = connect("kept")
        yield connect
        bystander.do(Op.SEND, floats([1, 2]))
        assert bystander.do(Op.GET) == floats([1, 2])


def new_file(size=SIZE, seals=fcntl.F_SEAL_SHRINK):
    file = open(os.memfd_create("test-region", os.MFD_ALLOW_SEALING), "r+b", buffering=0)  # noqa: SIM115
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def offer(ring, file, number=1):
    socket.send_fds(ring.socket, [b"\0"], [file.fileno()])
    return ring.ask(MAP, variable=number)


@pytest.fixture
def mapped(connect):
    """A ring, and the file and the floats of its region 1."""
    with new_file() as file:
        ring = connect()
        assert offer(ring, file).status == Status.OK
        yield ring, file, np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)


def reference(size=SIZE, offset=0, region=1):
    return struct.pack("<IIQ", region, size, offset)


def rows_at(*positions, size=4 * WIDTH, offset=0):
    return (
        reference(size, offset) + ids(*range(len(positions))) + struct.pack(f"<{len(positions)}I", *positions)
    )


def n_mapped(shard):
    with open(f"/proc/{shard.process.pid}/maps") as maps:
        return maps.read().count("memfd:test-region")


def test_values_are_taken_from_a_region_and_put_there_as_the_protocol_says(mapped, shard):
    ring, _, values = mapped
    values[:] = np.arange(BLOCK)
    ring.do(Op.ASSIGN, reference(), flags=IN_REGION)
    assert ring.do(Op.GET) == floats(range(BLOCK))
    values[:] = 0
    assert ring.do(Op.GET, reference(), flags=IN_REGION) == b""
    assert values.tolist() == list(range(BLOCK))

    ring.do(Op.ASSIGN_ROWS, ids(0, 1, 2) + floats(range(-3 * WIDTH, 0)), variable=T, index=3)
    answer = ring.do(Op.PREFETCH, rows_at(5, IN_PAYLOAD, 0, offset=8), flags=IN_REGION, variable=T, index=3)
    assert answer == floats(range(-2 * WIDTH, -WIDTH))
    assert (values[2], values[2 + 5 * WIDTH], (values < 0).sum()) == (-WIDTH, -3 * WIDTH, 2 * WIDTH)
    ring.do(UNMAP, variable=1)
    assert n_mapped(shard) == 0
    assert b"region 1 is not mapped" in ring.ask(Op.GET, reference(), flags=IN_REGION).payload


def test_a_file_that_could_shrink_or_is_no_memory_is_refused(connect, shard, tmp_path):
    ring = connect()
    assert b"no file has come" in ring.ask(MAP).payload
    (tmp_path / "plain").write_bytes(bytes(SIZE))
    for file in new_file(seals=0), open(tmp_path / "plain", "r+b"), socket.socket():  # noqa: SIM115
        with file:
            assert b"sealed against shrinking" in offer(ring, file).payload
    for file in new_file(0), new_file(seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE):
        with file:
            assert b"cannot map" in offer(ring, file).payload
    with new_file(1 << 50) as file:
        assert offer(ring, file).status == Status.EXHAUSTED
    assert n_mapped(shard) == 0


def test_a_client_cannot_use_up_the_servers_files_or_mappings(connect, shard):
    ring = connect()
    n_files = len(os.listdir(f"/proc/{shard.process.pid}/fd"))
    with new_file(1) as file:
        for _ in range(50):
            socket.send_fds(ring.socket, [b"\0"], [file.fileno()] * 5)
            ring.do(Op.PING)
        assert len(os.listdir(f"/proc/{shard.process.pid}/fd")) <= n_files + 1
    with new_file(1 << 20) as file:
        assert [offer(ring, file, number).status for number in range(17)] == [Status.OK] * 16 + [
            Status.EXHAUSTED
        ]
    ring.close()
    until(lambda: n_mapped(shard) == 0)


def test_a_reference_reaches_nothing_outside_its_own_region(mapped, connect, client):
    ring, _, values = mapped
    values[:] = 7
    blocks = [
        b"",
        reference(offset=4),
        reference(offset=2**64 - 4),
        reference(offset=1),
        reference(8),
        reference(region=2),
    ]
    rows = [
        rows_at(N_IDS),
        rows_at(N_IDS - 1, offset=4),
        rows_at(2**32 - 2),
        rows_at(SIZE // 4 - 1, size=4),
        rows_at(0, size=0),
        rows_at(0, size=2**31),
        rows_at(0)[:-4],
    ]
    for op in Op.GET, Op.SEND, Op.ASSIGN:
        assert all(ring.ask(op, payload, flags=IN_REGION).status != Status.OK for payload in blocks)
    for op in Op.PREFETCH, Op.SEND_ROWS, Op.ASSIGN_ROWS:
        assert all(
            ring.ask(op, payload, flags=IN_REGION, variable=T, index=1).status != Status.OK
            for payload in rows
        )
    assert (
        ring.ask(Op.SEND_ROWS, rows_at(IN_PAYLOAD), flags=IN_REGION, variable=T, index=1).status
        == Status.PROTOCOL
    )
    assert b"not mapped" in connect().ask(Op.GET, reference(), flags=IN_REGION).payload
    stream = Stream(client)
    stream.hello(next(rings.identities))
    assert b"no file has come" in stream.ask(MAP).payload
    assert b"not mapped" in stream.ask(Op.GET, reference(), flags=IN_REGION).payload
    stream.finish()
    assert (values == 7).all() and ring.do(Op.GET) == bytes(SIZE)


def test_a_client_may_unmap_its_buffer_or_empty_it_and_cannot_truncate_it(connect):
    ring = connect()
    with new_file() as file:
        assert offer(ring, file).status == Status.OK
        with mmap.mmap(file.fileno(), 0) as memory:
            memory.write(floats([1] * BLOCK))
            memory.madvise(mmap.MADV_REMOVE)
        with pytest.raises(PermissionError):
            file.truncate(0)
    for op in Op.ASSIGN, Op.SEND, Op.GET:
        ring.do(op, reference(), flags=IN_REGION)
    assert ring.do(Op.GET) == bytes(SIZE)


def scribble(values):
    """Mostly leaves the values finite, so that a NaN often comes after a check has passed."""
    while True:
        values[-WIDTH:] = np.nan
        values[-WIDTH:] = 1
        for _ in range(20):
            values[0] = 1


@contextlib.contextmanager
def scribbling(values):
    values[:] = 1
    scribbler = multiprocessing.get_context("fork").Process(target=scribble, args=(values,))
    scribbler.start()
    try:
        yield
    finally:
        scribbler.kill()
        scribbler.join()


WRITES = {
    "send": Record(Op.SEND, IN_REGION, payload=reference()),
    "assign": Record(Op.ASSIGN, IN_REGION, payload=reference()),
    "send_rows": Record(Op.SEND_ROWS, IN_REGION, variable=T, index=N_IDS, payload=rows_at(*range(N_IDS))),
}


def are_finite(ring, **fields):
    rows = ring.do(Op.PREFETCH, ids(*range(N_IDS)), variable=T, index=N_IDS, **fields)
    return np.isfinite(np.frombuffer(ring.do(Op.GET, **fields) + rows, np.float32)).all()


@pytest.mark.parametrize("write", WRITES)
def test_nans_that_come_and_go_in_a_buffer_reach_no_weight(mapped, write):
    ring, _, values = mapped
    outcomes = []

    def has_raced():
        for _ in range(20):
            ring.write(ring.number(WRITES[write]))
            outcomes.append(ring.read().status)
            assert are_finite(ring)
        return min(outcomes.count(Status.OK), outcomes.count(Status.NOT_FINITE)) >= 10

    with scribbling(values):
        until(has_raced)
    assert set(outcomes) == {Status.OK, Status.NOT_FINITE}


def test_a_scribbling_trainer_spoils_no_other_trainers_gradient(client):
    """Its gradient is ones or is skipped, so each step adds the same to all elements."""
    client.declare("sum", shape=[BLOCK], optimizer="add")
    team, outcomes = [], []
    for rank in range(2):
        identity = next(rings.identities)
        team.append(rings.Ring(*rings.offer(client, identity)))
        team[rank].hello(identity)
        team[rank].do(Op.ATTACH, control.Attach(rank=rank, rules=dict(trainers=2, mode="sync")))
        team[rank].do(Op.OPEN, control.Open(name="sum"))
    scribbler, other = team

    def has_raced():
        step = len(outcomes)
        outcomes.append(scribbler.ask(Op.SEND, reference(), flags=IN_REGION, step=step).status)
        other.do(Op.SEND, np.full(BLOCK, 100, np.float32).tobytes(), step=step)
        for ring in team:
            ring.do(Op.STEP, step=step)
        sums = np.frombuffer(other.do(Op.GET, step=step + 1), np.float32)
        assert (sums == 100 * len(outcomes) + outcomes.count(Status.OK)).all()
        return min(outcomes.count(Status.OK), outcomes.count(Status.NOT_FINITE)) >= 5

    with new_file() as file, scribbling(np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)):
        assert offer(scribbler, file).status == Status.OK
        until(has_raced)
    for ring in team:
        ring.close()


def test_a_client_that_dies_in_mid_call_leaves_no_mapping(mapped, shard, connect):
    ring, file, values = mapped
    values[:] = 1
    ring.write(*(ring.number(Record(Op.SEND, IN_REGION, slot=i, payload=reference())) for i in range(1000)))
    assert ring.read().status == Status.OK
    ring.close()
    until(lambda: n_mapped(shard) == 0)
    assert are_finite(connect())
