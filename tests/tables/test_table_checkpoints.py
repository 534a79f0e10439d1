"""Removals, recency and narrow rows in checkpoints."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors import deserialize
from support.processes import ROOT, run
from table_jobs import (
    delete,
    described,
    exported,
    found,
    part,
    restart,
    saved_rows,
    send,
    spelled,
    take_steps,
)

FIXTURE = ROOT / "tests/fixtures/format-1-tables"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def cluster(processes, data):
    return processes.cluster(1, "--data-dir", data, "--keep", 100, "--full-every", 100)


@pytest.fixture
def client(cluster, stock):
    return stock(cluster.shards[0])


def save(cluster):
    return cluster.json("checkpoint")["id"]


def ones(ids):
    return {id: [1] for id in ids}


def test_removals_reach_incremental_checkpoints_restarts_and_other_shards(
    processes, cluster, client, data, tmp_path
):
    client.declare("t", width=1, optimizer="sgd(lr=1, momentum=1)")
    send(client, range(100), -1)
    save(cluster)
    delete(client, range(30))
    send(client, [5, 6, 200], -1)  # two come back
    delete(client, [6, 200])
    second = described(data, save(cluster))
    assert (second["whole"], second["keys"], second["removed"]) == (False, 1, 32)
    send(client, [7], -1)
    delete(client, [99])
    expected = ones([5, 7, *range(30, 99)])
    assert saved_rows(data, save(cluster)) == expected
    assert "removed" not in described(data, save(cluster))

    restart(cluster)
    assert exported(cluster, tmp_path) == expected
    cluster.psctl("delete", "t", "--ids", 30)
    del expected[30]
    assert described(data, save(cluster))["removed"] == 1
    cluster.psctl("backup", tmp_path / "backup")
    other = processes.cluster(3)
    other.psctl("restore", "--from", tmp_path / "backup")
    assert exported(other, tmp_path) == expected
    other.psctl("send", "t", "--ids", "5,6", "[0, 0]")  # only a row that is there has momentum
    assert other.json("prefetch", "t", "--ids", "5,6") == [2, 0]


@pytest.mark.parametrize("policy", [dict(expire_steps=2), dict(max_rows=1000)])
def test_expired_and_evicted_rows_are_listed_as_removed(cluster, client, data, tmp_path, policy):
    client.declare("t", width=1, optimizer="add", **policy)
    send(client, range(1000))
    save(cluster)
    take_steps(cluster, 3)
    send(client, range(1000, 2000))
    live = exported(cluster, tmp_path)
    assert len(live) == 1000 and sum(id >= 1000 for id in live) > 800  # old ones, down to an eighth
    number = save(cluster)
    assert not described(data, number)["whole"] and saved_rows(data, number) == live
    restart(cluster)
    assert exported(cluster, tmp_path) == live


def test_after_very_many_removals_the_table_is_saved_whole_once(cluster, client, data):
    client.declare("t", width=1, optimizer="add")
    send(client, range(20000))
    save(cluster)
    for first, end, whole in (0, 15000, True), (15000, 15010, False):
        delete(client, range(first, end))
        number = save(cluster)
        assert described(data, number)["whole"] == whole
        assert saved_rows(data, number) == ones(range(end, 20000))


@pytest.mark.parametrize("between", ["named", "failed"])
def test_no_removal_is_lost_with_a_checkpoint_that_the_next_does_not_build_on(cluster, client, data, between):
    client.declare("t", width=1, optimizer="add")
    send(client, range(10))
    save(cluster)
    delete(client, [1])
    if between == "named":
        cluster.psctl("checkpoint", "best")
    else:
        shelf = part(data, 1).parent
        shelf.rename(data / "aside")
        shelf.touch()
        cluster.psctl("checkpoint", status=1)
        shelf.unlink()
        (data / "aside").rename(shelf)
    delete(client, [2])
    assert saved_rows(data, save(cluster)) == ones([0, *range(3, 10)])


def test_a_checkpoint_among_removals_holds_the_rows_of_one_moment(cluster, client, data):
    """A window of ids moves on, a batch at a time. Only the batch at either end may be there in part."""
    client.declare("t", width=1, optimizer="add")
    size, length = 200, 60000
    send(client, range(length))
    with ThreadPoolExecutor(1) as pool:
        saving, first = pool.submit(lambda: [save(cluster) for _ in range(5)]), 0
        while not saving.done():
            delete(client, range(first, first + size))
            send(client, range(first + length, first + length + size))
            first += size
    for number in saving.result():
        rows = saved_rows(data, number)
        assert length - size <= len(rows) <= length and max(rows) - min(rows) < length + size
        assert all(id in rows for id in range(min(rows) + size, max(rows) - size))
    assert saved_rows(data, save(cluster)) == ones(range(first, first + length))


def reopen(processes, cluster, data, n_shards):
    cluster.psctl("checkpoint")
    if n_shards == 1:
        restart(cluster)
        return cluster
    other = processes.cluster(n_shards)
    other.psctl("restore", "--from", data)
    return other


@pytest.mark.parametrize("n_shards", [1, 2])
def test_after_a_restore_the_same_ids_expire_at_the_same_step(
    processes, cluster, client, data, tmp_path, n_shards
):
    client.declare("t", width=1, optimizer="add", expire_steps=3)
    take_steps(cluster, 10)
    for first in 20, 0, 10:
        send(client, range(first, first + 10))
        take_steps(cluster, 1)
    cluster = reopen(processes, cluster, data, n_shards)
    for n_left in 30, 20, 10, 0:
        assert exported(cluster, tmp_path) == ones([*range(10, 20), *range(10), *range(20, 30)][:n_left])
        take_steps(cluster, 1)


@pytest.mark.parametrize("n_shards", [1, 2])
def test_after_a_restore_the_rows_used_last_are_kept(processes, cluster, client, data, tmp_path, n_shards):
    client.declare("t", width=1, optimizer="add", max_rows=4000)
    for first in [*range(0, 3800, 100), *range(0, 1000, 100)]:
        send(client, range(first, first + 100))
    cluster = reopen(processes, cluster, data, n_shards)
    for first in 5000, 6000:
        cluster.psctl("send", "t", spelled(range(first, first + 700)), str([1] * 700))
    rows = exported(cluster, tmp_path)
    assert len(rows) == 4000 and rows.keys() >= {*range(1000), *range(5000, 5700), *range(6000, 6700)}


@pytest.mark.parametrize(
    "optimizer, n_shards", [("rowwise_adagrad", 1), ("rowwise_adagrad", 3), ("adam(amsgrad=true)", 2)]
)
def test_bfloat16_rows_train_on_with_the_same_bits(
    processes, cluster, client, stock, data, tmp_path, optimizer, n_shards
):
    policies = dict(storage="DTYPE_BFLOAT16", expire_steps=9, max_rows=10**6)
    client.declare("t", width=3, optimizer=optimizer, init="normal", **policies)
    gradients = np.random.default_rng(1).normal(size=(2, 150))
    client.send("t", gradients[0], ids=range(50))
    save(cluster)
    client.send("t", gradients[1], ids=range(50))
    expected = exported(cluster, tmp_path)
    other = processes.cluster(n_shards, "--data-dir", tmp_path / "other")
    other.psctl("restore", "--from", data)
    restart(other)
    other.psctl("send", "t", spelled(range(50)), json.dumps(np.float32(gradients[1]).tolist()))
    assert exported(other, tmp_path) == expected


def check_fixture(cluster, tmp_path):
    """As tests/fixtures/make_format_1_tables.py left it. The accumulator of row 1 is 25."""
    assert exported(cluster, tmp_path) == {1: [-9, -9], 3: [-5, -5], 4: [-5, -5]}
    policies = dict(storage="bfloat16", admit_after=2, admit_memory=4096, expire_steps=3, max_rows=100)
    assert policies.items() <= cluster.json("ls")[0].items()
    take_steps(cluster, 2)
    cluster.psctl("send", "t", "--ids", 1, "[-12, -12]")
    rows = exported(cluster, tmp_path)
    assert rows.keys() == {1, 4}
    assert rows[1] == pytest.approx([-9 + 5 * 12 / 13] * 2, abs=2**-5)


def test_psd_starts_from_the_tables_of_format_1(processes, tmp_path):
    check_fixture(processes.cluster(1, "--data-dir", shutil.copytree(FIXTURE, tmp_path / "data")), tmp_path)


def test_the_tables_of_format_1_are_restored_onto_other_shards(processes, tmp_path):
    run("psctl", "verify", FIXTURE)
    cluster = processes.cluster(2)
    cluster.psctl("restore", "--from", FIXTURE)
    check_fixture(cluster, tmp_path)


def test_the_safetensors_library_opens_every_kind_of_tensor(cluster, client, data):
    policies = dict(storage="DTYPE_BFLOAT16", expire_steps=9, max_rows=9)
    client.declare("t", width=3, optimizer="rowwise_adagrad(lr=1)", **policies)
    send(client, [1], width=3)
    save(cluster)
    take_steps(cluster, 5)
    delete(client, [1])
    send(client, [2], 4, width=3)
    assert found(client, [1, 2]) == [2]
    tensors = deserialize((part(data, save(cluster)) / "data.safetensors").read_bytes())
    assert {name: (t["dtype"], t["shape"], t["data"].hex()) for name, t in tensors} == {
        "t/removed": ("I64", [1], "0100000000000000"),
        "t/keys": ("I64", [1], "0200000000000000"),
        "t/updates": ("I32", [1], "01000000"),
        "t/values": ("BF16", [1, 3], "80bf" * 3),
        "t/sum": ("F32", [1, 1], np.float32(16).tobytes().hex()),
        "t/used_step": ("I32", [1, 1], "05000000"),
        "t/used_tick": ("I32", [1, 1], "02000000"),
    }
