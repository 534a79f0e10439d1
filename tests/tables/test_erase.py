"""psctl erase: the ids leave memory and every file, and nothing else changes."""

import errno
import json
import os
import random
import shutil
import signal
import struct
import subprocess

import pytest
from safetensors.numpy import load_file
from support.preloading import preload
from support.processes import BUILD, TIMEOUT, Cluster, environment, run
from table_jobs import exported, found, restart, send, spelled, take_steps

DICE = random.Random(19)
DOOMED = [DICE.getrandbits(63) - 2**62 for _ in range(6)]
OTHERS = [DICE.getrandbits(63) for _ in range(6)]


def files_with(directory, ids):
    patterns = [spelling for id in ids for spelling in (struct.pack("<q", id), str(id).encode())]
    files = [path for path in directory.rglob("*") if path.is_file()]
    return [path for path in files if any(pattern in path.read_bytes() for pattern in patterns)]


def add(cluster, ids):
    cluster.psctl("send", "t", spelled(ids), [1] * len(ids))


def live_a_life(cluster):
    """Returns the other rows of each checkpoint. The doomed ids are rows in some, and removals in others."""
    cluster.psctl("declare", "a", "--shape=70000", "--init=normal", "--optimizer=adam")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add", "--expire-steps=100", "--max-rows=1000")
    cluster.psctl("declare", "u", "--width=2", "--storage=bfloat16")
    cluster.psctl("assign", "u", "--ids=1", [1, 2])
    saved = {}
    for count, name in enumerate([[], [], ["named"], [], []], 1):
        add(cluster, DOOMED[: count + 1] + OTHERS)
        cluster.psctl("delete", "t", spelled(DOOMED[count - 1 : count]))
        saved[cluster.json("checkpoint", *name)["id"]] = {id: [count] for id in OTHERS}
    return saved


@pytest.mark.parametrize("directory", ["data/shared", "data/{}"])
def test_no_file_has_the_bytes_of_an_erased_id_and_no_restore_brings_it_back(processes, tmp_path, directory):
    cluster = processes.cluster(2, "--data-dir", directory, "--keep=100")
    saved = live_a_life(cluster)
    cluster.psctl("restore", 4)  # which abandons the last
    for shard in cluster.shards:  # which leaves final saves
        shard.stop()
    for shard in cluster.shards:
        shard.start()
    add(cluster, DOOMED)
    cluster.psctl("delete", "t", spelled(DOOMED[:2]))  # the next checkpoint would list these
    dense, listed = cluster.json("get", "a"), cluster.json("checkpoints")
    assert len(files_with(tmp_path / "data", DOOMED)) >= 5

    outcome = cluster.json("erase", "t", spelled(DOOMED))
    assert (outcome["ids"], outcome["rows"]) == (6, 4) and outcome["rewritten"] >= 5
    assert not files_with(tmp_path / "data", DOOMED)
    assert [each | {"bytes": 0} for each in cluster.json("checkpoints")] == [
        each | {"bytes": 0} for each in listed
    ]
    assert cluster.json("erase", "t", spelled(DOOMED)) == {"ids": 6, "rows": 0, "rewritten": 0}
    assert cluster.json("checkpoint")["incremental"]
    restart(cluster)
    assert not files_with(tmp_path / "data", DOOMED)
    assert exported(cluster, tmp_path) == saved[4]
    for number, rows in saved.items():
        cluster.psctl("restore", number)
        assert exported(cluster, tmp_path) == rows
        assert (cluster.json("get", "a"), cluster.json("prefetch", "u", "--ids=1")) == (dense, [1, 2])
    assert not any(str(id) in shard.log for id in DOOMED for shard in cluster.shards)


def test_a_deleted_row_comes_back_after_a_crash_as_psctl_warns_and_an_erased_one_does_not(
    processes, tmp_path
):
    cluster = processes.cluster(1, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add")
    add(cluster, [1, 2, 3])
    assert not cluster.psctl("delete", "t", "--ids=3").stderr
    cluster.psctl("checkpoint")
    assert "psctl erase" in cluster.psctl("delete", "t", "--ids=1").stderr
    cluster.psctl("erase", "t", "--ids=2")
    restart(cluster)
    assert exported(cluster, tmp_path) == {1: [1]}


def test_admission_counts_are_erased_and_trainers_states_stay(processes, stock, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data")
    client = stock(cluster.shards[0])
    client.declare("t", width=1, optimizer="add", admit_after=2)
    send(client, [1, 2])
    client.step(trainer={"rules": {"trainers": 1}}, step={"state": b"page 7"})
    cluster.psctl("checkpoint")
    assert cluster.json("erase", "t", "--ids=1")["rewritten"] == 1
    for _ in range(2):
        cluster.psctl("send", "t", "--ids=1,2", [1, 1])
        assert exported(cluster, tmp_path) == {2: [1]}
        restart(cluster)
    (manifest,) = (tmp_path / "data").rglob("manifest.json")
    assert json.loads(manifest.read_text())["trainers"] == [{"rank": 0, "state": "cGFnZSA3"}]


def test_a_dropped_table_is_erased_and_a_name_that_nothing_has_is_refused(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir=data")
    live_a_life(cluster)
    cluster.psctl("drop", "t")
    cluster.psctl("erase", "t", spelled(DOOMED))
    assert not files_with(tmp_path / "data", DOOMED) and files_with(tmp_path / "data", OTHERS)
    for name in "tt", "a":
        assert f"no table '{name}'" in cluster.psctl("erase", name, "--ids=1", status=1).stderr
    cluster.psctl("erase", "t", status=2)
    cluster.psctl("erase", "t", "--ids=1", "data", status=2)


def test_a_backup_is_erased_separately_and_a_directory_in_use_is_not(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir=data")
    saved = live_a_life(cluster)
    cluster.psctl("backup", backup := tmp_path / "backup")
    cluster.psctl("erase", "t", spelled(DOOMED))
    assert files_with(backup, DOOMED)
    erase = "psctl", "--servers=unix:/nonexistent", "erase", "t", spelled(DOOMED), "--from"
    assert "a psd is using" in run(*erase, tmp_path / "data", status=1).stderr
    assert "which has 'default'" in run(*erase, backup, "--job=other", status=1).stderr
    run(*erase, backup)
    assert not files_with(backup, DOOMED)
    (other := processes.cluster(3)).psctl("restore", "--from", backup)
    assert exported(other, tmp_path) == saved[5]


def test_what_is_damaged_or_unknown_is_named_and_stays_and_the_rest_is_erased(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data", "--keep=100")
    live_a_life(cluster)
    shelf = tmp_path / "data/default/shard-0-of-1"
    damaged = shelf / "0000000001/data.safetensors"
    contents = bytearray(damaged.read_bytes())
    contents[len(contents) // 2] ^= 1  # in the dense variable
    damaged.write_bytes(contents)
    shutil.copytree(shelf / "0000000003", stray := tmp_path / "data/default/shard-1-of-2/0000000003")
    shutil.copytree(shelf / "0000000003", shelf / "0000000009.partial")

    message = cluster.psctl("erase", "t", spelled(DOOMED), status=1).stderr
    for words in "in 5 places", "data.safetensors is damaged", "checkpoint 2: it builds on 1", "shard-1-of-2":
        assert words in message
    assert damaged.read_bytes() == contents
    assert {path.parent for path in files_with(tmp_path / "data", DOOMED)} == {
        damaged.parent,
        *(shelf / f"{number:010}" for number in (2, 4, 5)),
        stray,
    }
    shutil.rmtree(stray.parent)
    for number in 5, 4, 2, 1:
        cluster.psctl("drop", number)
    cluster.psctl("erase", "t", spelled(DOOMED))
    assert not files_with(tmp_path / "data", DOOMED)


@pytest.mark.parametrize(
    "contents",
    [b"1\n3\n", b"\xef\xbb\xbf1\r\n\r\n3", "1\r\n3\r\n".encode("utf-16"), b'"1";"3"\r', b"[1, 3]", b"1 3 1"],
)
def test_a_file_of_ids_is_read_however_it_was_saved(processes, stock, tmp_path, contents):
    cluster = processes.cluster(1)
    (client := stock(cluster.shards[0])).declare("t", width=1, optimizer="add")
    send(client, range(5))
    (tmp_path / "ids").write_bytes(b"user_id\n" + b"2\n")
    assert "item 1, 'user_id'" in cluster.psctl("erase", "t", "--ids-file", tmp_path / "ids", status=1).stderr
    (tmp_path / "ids").write_bytes(contents)
    cluster.psctl("erase", "t", "--ids-file", tmp_path / "ids")
    assert found(client, range(5)) == [0, 2, 4]


def test_more_ids_than_an_operation_holds_are_erased_in_one_rewriting(processes, stock, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data")
    (client := stock(cluster.shards[0])).declare("t", width=1, optimizer="add")
    send(client, range(200000))
    take_steps(cluster, 1)
    cluster.psctl("checkpoint")
    ids = "\n".join(map(str, range(0, 200000, 2)))
    assert cluster.json("erase", "t", "--ids-file=-", stdin=ids) == dict(ids=100000, rows=100000, rewritten=1)
    (data,) = (tmp_path / "data").rglob("data.safetensors")
    assert sorted(load_file(data)["t/keys"]) == list(range(1, 200000, 2))


@pytest.mark.parametrize(
    "error", [0, pytest.param(errno.EIO, marks=pytest.mark.slow)], ids=["kill", "failure"]
)
def test_a_fault_at_each_file_operation_leaves_every_checkpoint_loadable(processes, tmp_path, error):
    template, data, trace = (tmp_path / name for name in ("template", "data", "trace"))
    cluster = processes.cluster(1, "--data-dir", template)
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add")
    add(cluster, DOOMED + OTHERS)
    cluster.psctl("checkpoint")
    add(cluster, DOOMED + OTHERS)
    cluster.psctl("delete", "t", spelled(DOOMED[:1]))
    cluster.psctl("checkpoint")
    cluster.shards[0].stop(signal.SIGKILL)

    def erase_with(fault):
        shutil.rmtree(data, ignore_errors=True)
        shutil.copytree(template, data)
        trace.write_text("")
        disk = dict(DISK_ROOT=data / "default", DISK_TRACE=trace, DISK_FAULT=fault, DISK_ERRNO=error)
        cluster = Cluster([processes.shard("--data-dir", data, **preload("storage/bad_disk"), **disk)])
        command = [BUILD / "psctl", "--servers", cluster.servers, "erase", "t", spelled(DOOMED)]
        done = subprocess.run(
            command, env=environment(PS_RESEND=0), capture_output=True, text=True, timeout=TIMEOUT
        )
        return cluster, done

    cluster, done = erase_with(0)
    operations = trace.read_text().splitlines()
    assert done.returncode == 0 and sum(line.startswith("rename") for line in operations) == 6
    cluster.shards[0].stop(signal.SIGKILL)
    for number, line in enumerate(operations, 1):
        cluster, done = erase_with(number)
        assert done.returncode == 1, line
        if error:
            assert os.strerror(error) in done.stderr, line
            assert not cluster.json("checkpoint")["incremental"], line
        else:
            assert cluster.shards[0].process.wait(TIMEOUT) == -signal.SIGKILL, line
        restart(cluster)
        assert "FELL BACK" not in cluster.shards[0].log, line
        for checkpoint in 1, 2:
            cluster.psctl("restore", checkpoint)
            rows = cluster.json("prefetch", "t", spelled(OTHERS + DOOMED[:1]))
            assert rows[:-1] == [checkpoint] * len(OTHERS), line
            assert checkpoint == 1 or rows[-1] == 0, line  # what was deleted stays so
        cluster.psctl("erase", "t", spelled(DOOMED))
        assert not files_with(data, DOOMED), line
        assert {path.name for path in data.glob("*/*/*/*")} <= {
            "data.safetensors",
            "manifest.json",
            "abandoned",
        }
        cluster.shards[0].stop(signal.SIGKILL)
