"""psd gives shared memory only to a client that has shaken hands, and trusts nothing in it."""

import fcntl
import math
import os
import random
import socket
import subprocess

import numpy as np
import pytest
import rings
from rings import CLIENT, DOZES, FRAME_CAPACITY, N_SENT, N_SLOTS, N_TAKEN, SERVER, WANTS_ROOM, Ring
from support.frames import Op, Record, Status, frame_of
from support.stock import control, floats
from support.waiting import until

W, BIG = 0, 1  # the numbers that the variables are bound to
BLOCK = 65536


@pytest.fixture
def shard(processes):
    """With one thread, so that a client that held it would hold up all others."""
    return processes.shard("--threads", 1, "--memory", "256M")


@pytest.fixture
def client(shard, stock):
    client = stock(shard)
    client.declare("w", shape=[3], optimizer="add")
    client.declare("big", shape=[BLOCK], optimizer="add")
    return client


@pytest.fixture
def connect(client):
    """connect() gives a Ring with both variables. One that was there all along must work at the end."""
    made = []

    def connect(*offer, names=("w", "big")):
        identity = next(rings.identities)
        made.append(Ring(*offer or rings.offer(client, identity)))
        if not offer:
            made[-1].enter(identity, *names)
        return made[-1]

    client.declare("kept", shape=[2], optimizer="add")
    bystander = connect(names=["kept"])
    yield connect
    bystander.do(Op.SEND, floats([1, 2]))
    assert bystander.do(Op.GET) == floats([1, 2])
    for ring in made:
        ring.close()


def files_for(name, secret):
    with rings.dial(name) as connection:
        connection.sendall(secret)
        if not secret:
            connection.shutdown(socket.SHUT_WR)
        return rings.receive_files(connection)


def test_only_the_very_secret_gets_memory(client, connect):
    name, secret = rings.offer(client, 7001)
    _, other = rings.offer(client, 7002)
    wrong = [
        b"",
        secret[:16],
        secret[:-1],
        secret[:-1] + b"x",
        secret[:16] + bytes(48),
        secret[:16] + other[16:],
        bytes(64),
        b"\xff" * 64,
    ]
    assert [files_for(name, attempt) for attempt in wrong] == [[]] * len(wrong)
    assert connect(name, secret).hello(7001).status == Status.OK


def test_a_secret_works_once(client, connect):
    name, secret = rings.offer(client, 7001)
    connect(name, secret)
    for attempt in (secret, secret[:16], b"\0" + secret[1:]):
        assert files_for(name, attempt) == []


def test_another_clients_secret_gets_no_session(client, connect):
    rings.offer(client, 7002)
    ring = connect(*rings.offer(client, 7001))
    answer = ring.hello(7002)
    assert (answer.status, answer.payload) == (Status.PROTOCOL, b"the secret was another client's")
    ring.write(ring.number(Record(Op.ATTACH, payload=control.Attach().SerializeToString())))
    assert ring.is_cut_off()


@pytest.mark.slow
def test_a_caller_that_shows_no_secret_is_hung_up_on(client, connect):
    with rings.dial(rings.offer(client, 7001)[0]) as connection:
        assert rings.receive_files(connection) == []


def test_the_memory_cannot_be_resized_or_sealed_further(connect):
    ring = connect()
    for size in (0, len(ring.memory) - 4096, len(ring.memory) + 4096):
        with pytest.raises(PermissionError):
            os.ftruncate(ring.file, size)
    with pytest.raises(PermissionError):
        fcntl.fcntl(ring.file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    assert ring.do(Op.GET) == floats([0, 0, 0])


def test_nonsense_counts_sizes_and_frames_cut_the_client_off_and_apply_nothing(client, connect):
    send = frame_of(Record(Op.SEND, sequence=99, payload=floats([1, 1, 1])))
    sound = send.SerializeToString()
    short = type(send)(records=send.records, payload=send.payload[:8], record_size=40).SerializeToString()
    odd = type(send)(records=send.records, payload=send.payload, record_size=0).SerializeToString()
    for data, size, n_frames in [
        (sound, None, N_SLOTS + 1),
        (sound, None, 2**31),
        (sound, None, -1),
        (sound, FRAME_CAPACITY + 1, 1),
        (sound, 2**32 - 1, 1),
        (sound, len(sound) - 3, 1),
        (b"\xff" * FRAME_CAPACITY, None, 1),
        (short, None, 1),
        (odd, None, 1),
    ]:
        ring = connect()
        until(lambda: ring.n_unread() == 0)  # noqa: B023 (it is called at once)
        ring.fill(data, size)
        ring.publish(n_frames)
        assert ring.is_cut_off()
    assert client.get("w") == [0, 0, 0]


def test_psd_keeps_its_own_counts(connect):
    ring = connect()
    until(lambda: ring.n_unread() == 0)
    ring.fill(ring.encode(Op.SEND, floats([1, 2, 3])))
    n_sent, n_taken = ring.words[SERVER + N_SENT], ring.words[SERVER + N_TAKEN]
    ring.words[SERVER + N_SENT] = ring.words[SERVER + N_TAKEN] = 0xDEADBEEF
    ring.publish()
    until(lambda: (ring.words[SERVER + N_SENT], ring.words[SERVER + N_TAKEN]) == (n_sent + 1, n_taken + 1))
    assert ring.read().status == Status.OK
    assert ring.do(Op.GET) == floats([1, 2, 3])


def test_random_words_in_the_header_harm_nobody_else(client, connect):
    chance = random.Random(1)
    places = [side + word for side in (SERVER, CLIENT) for word in (*range(5), N_TAKEN, DOZES, WANTS_ROOM)]
    for _ in range(10):
        ring = connect()
        for _ in range(200):
            ring.words[chance.choice(places)] = chance.choice([chance.randrange(8), chance.getrandbits(32)])
            ring.ring()
        ring.close()
    assert client.get("w") == [0, 0, 0]


def test_a_gradient_that_changes_while_psd_reads_it_puts_no_nan_in_a_weight(client, connect):
    ring, statuses = connect(), []
    ones = floats([1] * BLOCK)
    while min(statuses.count(Status.OK), statuses.count(Status.NOT_FINITE)) < 20:
        assert len(statuses) < 20000
        frame = ring.encode(Op.SEND, ones, variable=BIG)
        place = ring.fill(frame) + frame.index(ones) + 4 * (len(statuses) * 997 % BLOCK)
        flips = [floats([math.nan]), floats([1])][:: (-1) ** len(statuses)]
        ring.memory[place : place + 4] = flips[1]
        ring.publish()
        while ring.n_unread() and not ring.is_cut_off(wait=False):
            for value in 10 * flips:
                ring.memory[place : place + 4] = value
        statuses.append(ring.read().status)
    assert set(statuses) == {Status.OK, Status.NOT_FINITE}
    values = np.array(client.get("big"))
    assert np.isfinite(values).all()
    assert np.median(values) == statuses.count(Status.OK)


def test_bytes_scribbled_over_frames_while_psd_reads_them_harm_nobody_else(client, connect):
    chance, ring = random.Random(2), connect()
    for _ in range(40):
        if ring.is_cut_off(wait=False):
            ring.close()
            ring = connect()
        ring.words[CLIENT + N_TAKEN] = ring.words[SERVER + N_SENT]
        if ring.n_unread():
            ring.ring()
            continue
        sends = [ring.number(Record(Op.SEND, slot=i, payload=floats([1, 1, 1]))) for i in range(500)]
        frame = frame_of(*sends).SerializeToString()
        start = ring.fill(frame)
        scribbles = [(start + chance.randrange(len(frame)), chance.choice(b"\0\x7f\xff")) for _ in range(60)]
        ring.publish()
        for place, byte in scribbles:
            ring.memory[place] = byte
        client.get("w")
    assert np.isfinite(client.get("w") + client.get("big")).all()


def n_rings(shard):
    with open(f"/proc/{shard.process.pid}/maps") as maps:
        return maps.read().count("memfd:psd-ring")


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_client_killed_while_it_writes_a_frame_leaves_nothing_behind(shard, client, connect, share):
    ring = connect()
    ring.do(Op.SEND, floats([1, 2, 3]))
    frame = ring.encode(Op.SEND, floats([1] * BLOCK), variable=BIG)
    ring.fill(frame[: int(share * len(frame))], len(frame))
    ring.ring()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[ring.socket.fileno(), ring.file]) as heir:
        ring.close()
        assert n_rings(shard) == 2
        heir.kill()
    until(lambda: n_rings(shard) == 1)
    assert (client.get("w"), client.get("big")) == ([1, 2, 3], [0] * BLOCK)


def test_a_client_that_does_not_read_stalls_only_itself(client, connect):
    deaf, other = connect(), connect()
    for _ in range(N_SLOTS):
        deaf.write(*(deaf.number(Record(Op.GET, slot=slot, variable=BIG)) for slot in range(10)))
    until(lambda: deaf.words[SERVER + WANTS_ROOM])
    for n in range(1, 6):
        other.do(Op.SEND, floats([1, 2, 3]))
        assert other.do(Op.GET) == floats([n, 2 * n, 3 * n])
    assert client.get("w") == [5, 10, 15]
    assert deaf.n_unread() == N_SLOTS
    answers = [deaf.read() for _ in range(10 * N_SLOTS)]
    assert [(answer.slot, answer.payload) for answer in answers] == N_SLOTS * [
        (slot, bytes(4 * BLOCK)) for slot in range(10)
    ]


@pytest.mark.slow
def test_a_caller_that_shows_its_secret_and_says_no_hello_is_hung_up_on(client, connect):
    greeted, silent = connect(), connect(*rings.offer(client, 7001))
    assert silent.is_cut_off()
    assert not greeted.is_cut_off(wait=False)
