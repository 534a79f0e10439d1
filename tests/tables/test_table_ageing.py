"""Expiry by time, frozen tables that expire, and admission counts through restarts and restores."""

import json
import shutil
import signal

import pytest
import xxhash
from safetensors.numpy import load_file
from support.processes import ROOT, run
from support.waiting import until
from table_jobs import exported, found, part, restart, send, spelled, take_steps

FIXTURE = ROOT / "tests/fixtures/format-2"


def ages(cluster):
    return cluster.json("inspect", "t")["ages"]


def stop_and_start(cluster):
    for shard in cluster.shards:
        shard.stop()
    for shard in cluster.shards:
        shard.start()


def with_manifest(directory, **fields):
    """Edits a manifest as the docs say, with its checksum."""
    path = directory / "manifest.json"
    text = json.dumps(json.loads(path.read_text()) | fields | {"checksum": "0" * 16})
    path.write_text(text.replace("0" * 16, xxhash.xxh3_64_hexdigest(text), 1))


def test_rows_expire_by_time_without_a_step_unless_they_are_used(processes, stock):
    cluster = processes.cluster(1)
    (client := stock(cluster.shards[0])).declare("t", width=1, optimizer="add", expire_seconds=2)
    send(client, [1, 2], 5)
    assert found(client, [1, 2]) == [1, 2]
    until(lambda: send(client, [2], 0) or found(client, [1, 2]) == [2])
    assert client.prefetch("t", [1, 2]) == [0, 5]
    until(lambda: cluster.json("ls")[0]["rows"] == 0)
    assert cluster.json("ls")[0]["expired"] == 2


def test_only_the_time_for_which_a_shard_ran_counts_also_after_a_move(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add", "--expire-seconds=1000")
    cluster.psctl("send", "t", spelled(range(9)), [1] * 9)
    cluster.psctl("checkpoint")
    cluster.shards[0].stop(signal.SIGKILL)
    with_manifest(part(tmp_path / "data", 1), time=1, uptime=600)  # saved in 1970, after ten minutes' running
    cluster.shards[0].start()
    assert 500 < ages(cluster)["max"] < 900
    cluster.psctl("send", "t", "--ids=0", [1])
    cluster.psctl("checkpoint")
    (other := processes.cluster(3)).psctl("restore", "--from", tmp_path / "data")
    assert ages(other)["min"] < 300 and 500 < ages(other)["median"] < 900

    cluster.shards[0].stop(signal.SIGKILL)
    with_manifest(part(tmp_path / "data", 2), uptime=1300)
    cluster.shards[0].start()
    other.psctl("restore", "--from", tmp_path / "data")
    assert exported(cluster, tmp_path) == exported(other, tmp_path) == {0: [2]}
    assert exported(cluster, tmp_path, "--checkpoint=2") == {0: [2]}


def test_a_frozen_table_that_expires_is_warned_of(processes, stock):
    cluster = processes.cluster(1)
    warning = cluster.psctl("declare", "frozen", "--width=1", "--expire-steps=3").stderr
    assert "warning: table 'frozen' has an expiry and no optimizer" in warning
    assert not cluster.psctl("declare", "t", "--width=1", "--expire-steps=3", "--optimizer=sgd").stderr
    send(client := stock(cluster.shards[0]), [1, 2])
    take_steps(cluster, 4)
    assert found(client, [1, 2]) == []
    assert any(
        "table 't' is read, but all its rows have expired" in line
        for line in cluster.shards[0].process.stderr
    )
    assert "has an expiry and no optimizer" in cluster.psctl("alter", "t", "--no-optimizer").stderr


def test_one_gradient_in_each_run_is_admitted_with_the_second(processes):
    cluster = processes.cluster(2, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=4", "--optimizer=sgd(lr=1)", "--admit-after=2")
    for row in [0, 0, 0, 0], [0, -1, -2, -3]:
        cluster.psctl("send", "t", "--ids=7", [0, 1, 2, 3])
        stop_and_start(cluster)
        assert cluster.json("prefetch", "t", "--ids=7") == row


@pytest.mark.parametrize("n_shards", [1, 2, 3])
def test_the_newest_admission_counts_of_a_chain_are_restored_onto_any_shards(processes, tmp_path, n_shards):
    cluster = processes.cluster(2, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add", "--admit-after=3")
    for count in 300, 200, 100:
        cluster.psctl("send", "t", spelled(range(count)), [1] * count)
        cluster.psctl("checkpoint")
    cluster.psctl("delete", "t", spelled(range(100)))  # these were counted in older links, and count no more
    cluster.psctl("checkpoint")
    restart(cluster)
    (other := processes.cluster(n_shards)).psctl("restore", "--from", tmp_path / "data")
    for each in cluster, other:
        each.psctl("send", "t", spelled(range(300)), [1] * 300)
        assert sorted(exported(each, tmp_path)) == list(range(100, 200))


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_the_fixture_has_the_admission_count_that_the_docs_describe():
    bits = mix(mix(3) ^ xxhash.xxh64_intdigest("t"))
    count = ((bits >> 32) * (4096 // 64) >> 32) << 32 | bits & 0xFFFFFF00 | 1
    assert load_file(part(FIXTURE, 2) / "data.safetensors")["t/admission"].tolist() == [count]


@pytest.mark.parametrize("n_shards", [0, 2])
def test_format_2_opens_and_is_restored(processes, tmp_path, n_shards):
    """The gradients are those of tests/fixtures/make_format_2.py."""
    run("psctl", "verify", FIXTURE)
    cluster = processes.cluster(
        n_shards or 1,
        "--data-dir",
        tmp_path / "data" if n_shards else shutil.copytree(FIXTURE, tmp_path / "data"),
    )
    if n_shards:
        cluster.psctl("restore", "--from", FIXTURE)
    (table,) = cluster.json("ls")
    assert (table["width"], table["expire_seconds"], table["expire_steps"], table["max_rows"]) == (
        3,
        10**6,
        9,
        50,
    )
    assert exported(cluster, tmp_path) == {1: [5 - 2 - 3, 5 - 2 - 3, 5 - 2]}
    cluster.psctl("send", "t", "--ids=1,3,4", [2] * 9)
    assert exported(cluster, tmp_path) == {1: [0 - 3.5, 0 - 3.5, 3 - 3], 3: [3, 3, 3]}
