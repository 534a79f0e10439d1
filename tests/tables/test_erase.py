"""psctl erase: the ids leave memory and every file, and nothing else changes."""

import errno
import fcntl
import json
import os
import random
import shutil
import signal
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.numpy import load_file
from support.preloading import preload
from support.processes import BUILD, TIMEOUT, Cluster, environment, run, slow
from support.scraping import WITH_METRICS, Page
from support.waiting import until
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


@pytest.mark.parametrize("directory", [slow("data/shared"), "data/{}"])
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
    assert "only of 'default'" in run(*erase, backup, "--job=other", status=1).stderr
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
    assert "line 1: 'user_id'" in cluster.psctl("erase", "t", "--ids-file", tmp_path / "ids", status=1).stderr
    (tmp_path / "ids").write_bytes(contents)
    cluster.psctl("erase", "t", "--ids-file", tmp_path / "ids")
    assert found(client, range(5)) == [0, 2, 4]


@pytest.mark.parametrize(
    "contents, complaint",
    [
        (b",0\n0,17\n1,42\n", "several columns"),  # a Series of pandas
        (b"17,3\r\n42,4\r\n", "by line 2 it has several columns"),
        (b'7\r\n"1,234,567"\r\n', "line 2: '1,234,567' is not"),
        (b"1.23457E+17\r\n", "a spreadsheet has rounded it"),
    ],
)
def test_a_file_that_may_name_other_peoples_ids_is_refused(processes, tmp_path, contents, complaint):
    (tmp_path / "ids").write_bytes(contents)
    assert (
        complaint in processes.cluster().psctl("erase", "t", "--ids-file", tmp_path / "ids", status=1).stderr
    )


def test_repeated_flags_all_count(processes, stock):
    cluster = processes.cluster(1)
    (client := stock(cluster.shards[0])).declare("t", width=1, optimizer="add")
    send(client, range(5))
    cluster.psctl("erase", "t", "--ids=0", "--ids=2", "--ids-file=-", stdin="4")
    assert found(client, range(5)) == [1, 3]


@pytest.fixture
def saved(processes):
    cluster = processes.cluster(1, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add")
    add(cluster, DOOMED + OTHERS)
    cluster.psctl("checkpoint")
    return cluster


@pytest.mark.parametrize("stray", ["0000000001.bak", "0000000001/data.bak", "0000000001/data.safetensors"])
def test_a_copy_or_a_link_among_the_checkpoints_is_named(saved, tmp_path, stray):
    shelf = tmp_path / "data/default/shard-0-of-1"
    data = shelf / "0000000001/data.safetensors"
    if shelf / stray == data:
        data.symlink_to(data.rename(tmp_path / "elsewhere"))
    else:
        shutil.copy(data, shelf / stray)
    assert f"{shelf / stray} is" in saved.psctl("erase", "t", spelled(DOOMED), status=1).stderr


def test_what_does_not_fit_into_the_message_is_counted_and_logged(saved, tmp_path):
    for number in range(30):
        (tmp_path / f"data/default/stray-{number}").touch()
    message = saved.psctl("erase", "t", spelled(DOOMED), status=1).stderr
    assert "in 30 places" in message and f"and {30 - message.count('stray-')} more, see psd's log" in message
    saved.shards[0].await_log("stray-9 is")


def test_backups_are_erased_despite_one_that_fails_and_keep_their_permissions(saved, tmp_path):
    for name in "ac":
        saved.psctl("backup", tmp_path / name)
    (data,) = (tmp_path / "c").rglob("data.safetensors")
    data.chmod(0o600)
    held = os.open(tmp_path / "a/default", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)  # as another erasure does
    directories = [tmp_path / name for name in "abc"]
    message = run("psctl", "erase", "t", spelled(DOOMED), "--from", *directories, status=1).stderr
    os.close(held)
    assert "another process is using" in message and "b does not exist" in message
    assert files_with(tmp_path / "a", DOOMED) and not files_with(tmp_path / "c", DOOMED)
    assert data.stat().st_mode & 0o777 == 0o600


def test_erasing_from_only_some_shards_directories_warns(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir=data/{}")
    cluster.psctl("declare", "t", "--width=1")
    for shard in cluster.shards:
        shard.stop()
    erase = "psctl", "erase", "t", "--ids=1", "--from", tmp_path / "data/0"
    assert "lack shard 1 of 2" in run(*erase).stderr
    assert not run(*erase, tmp_path / "data/1").stderr


def test_admission_counts_go_from_all_shards_after_a_change_of_their_number(processes, tmp_path):
    old = processes.cluster(1, "--data-dir=old")
    old.psctl("declare", "t", "--width=1", "--optimizer=add", "--admit-after=3")
    add(old, DOOMED[:1])
    old.psctl("checkpoint")
    (new := processes.cluster(2, "--data-dir=new")).psctl("restore", "--from", tmp_path / "old")

    def n_counts():
        return sum(
            len(load_file(path).get("t/admission", [])) for path in tmp_path.glob("new/**/*.safetensors")
        )

    assert n_counts() == 2
    new.psctl("erase", "t", spelled(DOOMED))
    new.psctl("checkpoint")
    assert n_counts() == 0


def test_a_backup_that_an_erasure_overtakes_begins_again_and_has_no_row(saved, tmp_path):
    add(saved, DOOMED)
    assert saved.json("checkpoint")["incremental"]
    # psctl has fetched the first link when it opens the second's file, and a lease keeps it there.
    (second := tmp_path / "backup/default/shard-0-of-1/0000000002.partial").mkdir(parents=True)
    lease = os.open(second / "data.safetensors", os.O_RDONLY | os.O_CREAT)
    fcntl.fcntl(lease, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    with ThreadPoolExecutor() as pool:
        backup = pool.submit(saved.psctl, "backup", tmp_path / "backup")
        until(lambda: fcntl.fcntl(lease, fcntl.F_GETLEASE) == fcntl.F_UNLCK)
        assert files_with(second.with_name("0000000001.saved"), DOOMED)
        saved.psctl("erase", "t", spelled(DOOMED))
        os.close(lease)
        backup.result()
    run("psctl", "verify", tmp_path / "backup")
    assert not files_with(tmp_path / "backup", DOOMED)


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


@pytest.mark.slow
@pytest.mark.parametrize("error", [0, errno.EIO], ids=["kill", "failure"])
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


def test_an_erasure_that_finds_a_later_shard_held_by_a_checkpoint_waits_for_its_turn(processes, stock):
    cluster = processes.cluster(2, "--data-dir=data", *WITH_METRICS)
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add")
    add(cluster, DOOMED)
    saver = stock(cluster.shards[1], ticket=1)
    saver.call("Checkpoint", phase="PHASE_PREPARE")
    psctl = processes.start("psctl", "--servers", cluster.servers, "--json", "erase", "t", spelled(DOOMED))

    def is_refused():
        saver.call("Checkpoint", phase="PHASE_HOLD")
        return Page(cluster.shards[1]).by("operation", "psd_call_errors_total").get("hold")

    until(is_refused)
    saver.call("Checkpoint", phase="PHASE_ABORT")
    output, errors = psctl.communicate(timeout=TIMEOUT)
    assert (psctl.returncode, errors) == (0, "") and json.loads(output)["rows"] == len(DOOMED)


@pytest.mark.slow
def test_a_follower_that_is_down_is_given_up_long_before_the_timeout(processes, tmp_path):
    cluster = processes.cluster(1)
    cluster.psctl("declare", "t", "--width=1")
    flags = ["--ids=1", "--followers", f"unix:{tmp_path}/absent", "--timeout", 100 * TIMEOUT]
    assert "timed out after 10 s" in cluster.psctl("erase", "t", *flags, status=1).stderr
