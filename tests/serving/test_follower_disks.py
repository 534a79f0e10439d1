"""A follower with a data directory: its checkpoints, and erasures that have to reach them."""

import signal
import struct
import time

import pytest
from support.following import catch_up, model_of, standing
from support.frames import Op, Stream
from support.processes import run, slow
from support.stock import control, pb
from support.waiting import until

DOOMED = 0x1234_5678_9ABC_DEF1
ERASE = "erase", "t", f"--ids={DOOMED}"


@pytest.fixture
def shards(processes):
    shards = processes.cluster(2, "--data-dir=trained")
    shards.psctl("declare", "w", "--shape=70000", "--init=normal", "--optimizer=adam")
    shards.psctl("declare", "t", "--width=8", "--optimizer=adagrad", "--expire-steps=100")
    shards.psctl("assign", "t", f"--ids=1,2,{DOOMED}", list(range(24)))
    return shards


def start_follower(processes, shards, *flags, **options):
    follower = processes.followers(shards, "--data-dir=served", *flags, **options)
    catch_up(follower)
    return follower


def files_with_the_id(directory):
    files = [path for path in directory.glob("*/**/*") if path.is_file()]
    return [path for path in files if struct.pack("<q", DOOMED) in path.read_bytes()]


def stop(cluster, how=signal.SIGTERM):
    for shard in cluster.shards:
        shard.stop(how)


def start(cluster):
    for shard in cluster.shards:
        shard.start()


@pytest.mark.parametrize(("storage", "shares"), [("float32", 1), slow("bfloat16", 3), ("int8", 2)])
def test_it_starts_from_its_last_version_while_no_shard_is_up(processes, shards, storage, shares, tmp_path):
    follower = start_follower(processes, shards, "--follow-storage", storage, shares=shares)
    served = model_of(follower, tmp_path)
    stop(shards)
    stop(follower)
    start(follower)
    assert model_of(follower, tmp_path) == served and len(served["t"]) == 3
    start(shards)
    shards.psctl("delete", "t", "--ids=1")
    catch_up(follower)
    assert model_of(follower, tmp_path)["t"].keys() == {2, DOOMED}


@pytest.mark.slow
def test_a_version_keeps_its_age_and_its_narrow_rows_through_a_checkpoint(processes, shards):
    shards.psctl("declare", "n", "--width=8", "--storage=bfloat16", "--init=normal")
    shards.psctl("assign", "n", "--ids=1", [0.1] * 8)
    follower = start_follower(processes, shards)
    read = "prefetch", "n", "--ids=1,2"
    expected, listed = shards.json(*read), follower.json("ls")[0]
    stop(shards)
    stopped_at = time.monotonic()
    until(lambda: standing(follower)[0]["version"]["age_seconds"] > 1.5)
    stop(follower)
    start(follower)
    assert follower.json(*read) == expected and follower.json("ls")[0] == listed
    assert time.monotonic() - stopped_at < standing(follower)[0]["version"]["age_seconds"] < 3600


def test_a_save_under_a_plain_hold_is_refused_by_a_follower_without_a_version(processes, stock):
    follower = processes.shard("--follow=unix:nobody", "--data-dir=served")
    stream = Stream(stock(follower))
    stream.hello(1)
    stream.do(42, control.Hold(ticket=5))
    answer = stream.ask(Op.CHECKPOINT, pb.CheckpointRequest(phase="PHASE_SAVE", ticket=5, id=1))
    assert b"no job 'default' to save" in answer.payload
    stream.finish()


def test_a_restore_takes_it_back_and_holds_it(processes, shards, tmp_path):
    follower = start_follower(processes, shards, shares=2)
    good = model_of(shards, tmp_path)
    follower.psctl("checkpoint", "good")
    shards.psctl("assign", "t", "--ids=1,5", [-1] * 16)
    shards.psctl("declare", "later", "--shape=1")
    catch_up(follower)
    follower.psctl("checkpoint")
    bad = model_of(shards, tmp_path)
    assert model_of(follower, tmp_path) == bad != good
    follower.psctl("restore", "good")
    assert [following["held"] for following in standing(follower)] == [True, True]
    assert model_of(follower, tmp_path) == good
    follower.psctl("resume")
    catch_up(follower)
    assert model_of(follower, tmp_path) == bad
    run("psctl", "verify", tmp_path / "served")


def test_a_shards_directory_and_a_followers_are_never_mixed_up(processes, shards, tmp_path):
    stop(start_follower(processes, shards))
    stop(shards)
    flags = ["--listen=127.0.0.1:0", "--data-dir"]
    assert "is a follower's" in run("psd", *flags, tmp_path / "served", status=1).stderr
    refused = run("psd", "--follow", shards.servers, "--shard=0/2", *flags, tmp_path / "trained", status=1)
    assert "is not a follower's" in refused.stderr


def test_an_erasure_names_a_follower_that_it_missed_also_after_restarts(processes, shards, tmp_path):
    follower = start_follower(processes, shards, shares=2)
    follower.psctl("checkpoint", "kept")
    follower.psctl("hold")
    stop(follower)
    stop(shards)
    start(shards)
    missed = shards.psctl(*ERASE, status=1).stderr
    assert all(f"follower at {shard.address} has checkpoints" in missed for shard in follower.shards)
    assert files_with_the_id(tmp_path / "served") and not files_with_the_id(tmp_path / "trained")
    assert (
        "on the followers" in shards.psctl(*ERASE, "--followers", shards.shards[1].address, status=1).stderr
    )

    start(follower)
    assert shards.json(*ERASE, PS_FOLLOWERS=follower.servers)["rewritten"] > 0
    assert not files_with_the_id(tmp_path / "served")
    follower.psctl("restore", "kept")
    assert model_of(follower, tmp_path)["t"].keys() == {1, 2}


def test_an_erasure_reaches_held_followers_in_several_lists(processes, shards, tmp_path):
    first, second = start_follower(processes, shards), processes.followers(shards)
    third = processes.followers(shards, shares=2)
    for follower in first, second, third:
        catch_up(follower)
        follower.psctl("hold")
    shards.psctl(*ERASE, "--followers", f"{first.servers}|{second.servers};{third.servers}")
    for follower in first, second, third:
        assert model_of(follower, tmp_path)["t"].keys() == {1, 2}
    stop(first)
    assert not files_with_the_id(tmp_path / "served")


def test_a_follower_whose_disk_is_gone_can_be_forgotten(processes, shards, tmp_path):
    follower = start_follower(processes, shards)
    stop(follower)
    shards.psctl(*ERASE, status=1)
    shards.psctl(*ERASE, "--forget", follower.servers)
    until(lambda: follower.servers not in (tmp_path / "trained/followers.list").read_text())
    stop(shards)
    start(shards)
    assert shards.psctl(*ERASE).stderr == ""


def test_an_erasure_warns_of_a_follower_without_a_disk(processes, shards, tmp_path):
    follower = processes.followers(shards)
    catch_up(follower)
    listed = processes.followers(shards)
    catch_up(listed)
    [warning] = shards.psctl(*ERASE, "--followers", listed.servers).stderr.splitlines()
    assert f"{follower.servers} serves the rows until its next version" in warning
    assert "on the training shards too" in follower.psctl(*ERASE).stderr
    catch_up(follower)
    assert model_of(follower, tmp_path)["t"].keys() == {1, 2}
