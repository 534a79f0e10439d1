"""Giving a table an optimizer and taking it away: its policies, checkpoints, memory and other clients."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.frames import Op, Stream
from support.processes import Cluster
from support.stock import control
from table_jobs import delete, described, exported, found, memory_used, restart, send, take_steps

OP_ALTER = 39
MOMENTUM = "sgd(lr=1, momentum=1)"


@pytest.fixture
def cluster(processes):
    return processes.cluster(1, "--data-dir=data", "--keep=100", "--full-every=100")


@pytest.fixture
def client(cluster, stock):
    return stock(cluster.shards[0])


def alter(cluster, optimizer, **options):
    return cluster.psctl(
        "alter", "t", f"--optimizer={optimizer}" if optimizer else "--no-optimizer", **options
    )


def assign(client, ids, value=1):
    send(client, ids, value, assign=True)


def spelled(ids):
    return "--ids=" + ",".join(map(str, ids))


def described_table(cluster):
    (table,) = cluster.json("ls")
    return table


def test_rows_keep_their_ages_and_expired_ones_stay_away(cluster, client):
    client.declare("t", width=1, expire_steps=4, max_rows=100)
    for id in range(6):  # each is used in the step of its number
        assign(client, [id], np.inf if id == 0 else 1)
        take_steps(cluster, 1)
    for first, optimizer in enumerate(["adam", "", "rowwise_adagrad", ""], 2):
        alter(cluster, optimizer)
        assert found(client, range(6)) == list(range(first, 6))
        take_steps(cluster, 1)


def test_an_expired_row_that_is_not_finite_spoils_no_checkpoint(processes, cluster, client, tmp_path):
    client.declare("t", width=1, expire_steps=1)
    assign(client, range(1000))
    assign(client, [5000], np.nan)
    take_steps(cluster, 3)
    alter(cluster, "adam")
    cluster.psctl("checkpoint")
    (other := processes.cluster(1)).psctl("restore", "--from", tmp_path / "data")
    assert described_table(other)["optimizer"].startswith("adam")


def test_the_oldest_rows_are_evicted_first_afterwards(cluster, client):
    client.declare("t", width=1, max_rows=400)
    assign(client, range(400))
    for _ in range(10):
        assign(client, [id for id in range(400) if id % 2])
    alter(cluster, "adam")
    for first in range(400, 500, 10):
        assign(client, range(first, first + 10))
    kept = set(found(client, range(500)))
    assert len(kept) == 400 and kept >= {*range(1, 400, 2), *range(400, 500)}
    alter(cluster, "")
    assert described_table(cluster)["evicted"] == 100


def test_admission_goes_on_counting(cluster, client):
    client.declare("t", width=1, optimizer="adam", admit_after=3)
    send(client, range(100))
    send(client, range(50))
    alter(cluster, "")
    alter(cluster, "add")
    send(client, range(100))
    assert found(client, range(100)) == list(range(50))
    assert described_table(cluster)["unadmitted"] == 100 + 50 + 50


def test_the_places_of_deleted_rows_are_used_afterwards(cluster, client, tmp_path):
    client.declare("t", width=1)
    assign(client, range(20000))
    delete(client, range(0, 20000, 2))
    alter(cluster, "adam")
    before = memory_used(client)
    assign(client, range(0, 20000, 2), 2)
    assert memory_used(client) - before < 10000 * (
        16 + 3 * 4
    )  # the index grows, and no row needs a new place
    assign(client, range(20000, 30000), 3)
    assert exported(cluster, tmp_path) == {id: [3 if id >= 20000 else 2 - id % 2] for id in range(30000)}


def test_checkpoints_from_before_and_after_restore(cluster, client, tmp_path):
    saved = []

    def save(optimizer, whole, rows):
        number = cluster.json("checkpoint")["id"]
        assert described(tmp_path / "data", number)["whole"] == whole
        saved.append((number, optimizer, {id: [value] for id, value in rows.items()}))

    client.declare("t", width=1, expire_steps=100)
    assign(client, [1, 2, 3, 4], 10)
    save("", True, {1: 10, 2: 10, 3: 10, 4: 10})
    delete(client, [4])
    save("", False, {1: 10, 2: 10, 3: 10})
    delete(client, [3])
    alter(cluster, MOMENTUM)
    send(client, [1])
    save("sgd", True, {1: 9, 2: 10})
    send(client, [1, 5])
    delete(client, [2])
    save("sgd", False, {1: 7, 5: -1})
    restart(cluster)
    cluster.psctl("send", "t", "--ids=1", "[1]")
    alter(cluster, "")
    save("", True, {1: 4, 5: -1})
    for number, optimizer, rows in saved:
        cluster.psctl("restore", number)
        table = described_table(cluster)
        assert ((table["optimizer"] or "")[:3], table["expire_steps"]) == (optimizer, 100)
        assert exported(cluster, tmp_path) == rows


@pytest.mark.parametrize(("before", "after"), [("", "adam"), ("adam", "")])
def test_a_checkpoint_from_half_way_through_moves_to_other_shards(processes, stock, tmp_path, before, after):
    cluster = processes.cluster(2, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--expire-steps=4", "--max-rows=1000", f"--optimizer={before}")
    for ids in range(20), range(20, 40):
        cluster.psctl("assign", "t", spelled(ids), list(ids))
        take_steps(cluster, 2)
    stream = Stream(stock(cluster.shards[1]))
    stream.hello(1, shard=1, shards=2)
    stream.do(Op.ATTACH, control.Attach())
    stream.do(Op.OPEN, control.Open(name="t"))
    stream.do(OP_ALTER, control.Alter(optimizer=after, scale=1))
    stream.finish()
    cluster.psctl("checkpoint")
    cluster.psctl("delete", "t", spelled(range(30, 40)))
    assert cluster.json("checkpoint")["incremental"]
    (other := processes.cluster(3)).psctl("restore", "--from", tmp_path / "data")
    assert exported(other, tmp_path) == {id: [id] for id in range(30)}
    take_steps(other, 1)
    assert exported(other, tmp_path) == {id: [id] for id in range(20, 30)}


@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
def test_a_row_that_is_not_finite_changes_no_shard(processes, storage):
    cluster = processes.cluster(2)
    cluster.psctl("declare", "t", "--width=1", "--storage", storage)
    cluster.psctl("assign", "t", spelled(range(20)), [1] * 20)
    for id in range(4):
        cluster.psctl("assign", "t", spelled([id]), "[Infinity]")
        before = cluster.json("ls")
        assert f"id {id} is NaN or infinite" in alter(cluster, "adam", status=1).stderr
        assert cluster.json("ls") == before
        cluster.psctl("delete", "t", spelled([id]))
    alter(cluster, "adam")


@pytest.mark.parametrize("full", [0, 1])
def test_one_full_shard_refuses_and_no_shard_changes(processes, tmp_path, full):
    shards = [processes.shard(f"--shard={i}/2", f"--memory={16 if i == full else 256}M") for i in (0, 1)]
    cluster = Cluster(shards)
    cluster.psctl("declare", "t", "--width=1024")
    save_file({"t": np.ones((2500, 1024), "f")}, tmp_path / "rows.safetensors")  # 5 MiB for each shard
    cluster.psctl("import", tmp_path / "rows.safetensors")
    before = cluster.json("ls")
    assert "budget" in alter(cluster, "adam", status=1).stderr
    assert cluster.json("ls") == before
    for optimizer in ["sgd", ""] * 3:  # two copies fit, so nothing stays charged
        alter(cluster, optimizer)
    assert cluster.json("ls") == before


def test_the_state_is_charged_and_refunded(cluster, client):
    client.declare("t", width=256)
    send(client, range(1000), width=256, assign=True)
    plain, state = memory_used(client), 1000 * 256 * 4 * 2
    alter(cluster, "adam")
    assert memory_used(client) - plain == pytest.approx(state, abs=state / 20)
    alter(cluster, "")
    assert memory_used(client) - plain == pytest.approx(0, abs=state / 20)


def test_no_assignment_or_deletion_is_lost_meanwhile(cluster, client, tmp_path):
    client.declare("t", width=1, max_rows=10**6, admit_after=2)
    assign(client, range(-20000, 0))

    def keep_altering():
        for optimizer in ["adam", ""] * 10:
            alter(cluster, optimizer)

    expected = {id: [1] for id in range(-20000, 0)}
    with ThreadPoolExecutor(1) as pool:
        altering, first = pool.submit(keep_altering), 0
        while not altering.done():
            assign(client, range(first, first + 20), first)
            delete(client, range(first + 10, first + 20))
            assert found(client, range(first, first + 20)) == list(range(first, first + 10))
            expected |= {id: [first] for id in range(first, first + 10)}
            first += 20
        altering.result()
    assert exported(cluster, tmp_path) == expected
