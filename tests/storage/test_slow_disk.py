"""Work that grows with the model goes on while it makes progress, and what fails leaves nothing behind."""

import os
import select

import numpy as np
import pytest
from generations import crash, listed, save_generations, serve, shelf, whole_generation
from support.guarded import Caller
from support.preloading import preload
from support.processes import BRIEFLY, TIMEOUT
from support.stock import Client
from support.waiting import until

SLOW = preload("storage/paced_disk") | dict(DISK_RATE=4e6)
N_ELEMENTS = 2 << 20  # 8 MiB, which take twice the timeout


def fill(cluster, stock):
    client = stock(cluster.shards[0])
    client.declare("large", shape=[N_ELEMENTS], init="constant(val=3)")
    return client


def names(directory, *place):
    return sorted(path.name for path in shelf(directory, *place).iterdir())


@pytest.mark.slow
def test_periodic_checkpoints_that_outlast_the_timeout_commit(processes, stock, tmp_path):
    cluster = serve(processes, tmp_path, "--keep=1", "--full-every=1", **SLOW)
    fill(cluster, stock)
    trainer = Caller(processes, cluster.servers, PS_TIMEOUT=1, PS_CHECKPOINT_STEPS=1)
    trainer.do("connect declare")
    until(lambda: trainer.do("send step get") and 2 in listed(cluster))
    trainer.do("complete")
    trainer.close()
    (step,) = listed(cluster, "step")
    assert len(names(tmp_path)) == 1
    crash(cluster)
    cluster.shards[0].start()
    assert cluster.json("get", "w") == [-step]
    assert np.all(np.array(stock(cluster.shards[0]).get("large")) == 3)


@pytest.mark.slow
def test_psctl_waits_for_a_checkpoint_a_restore_and_a_shutdown_that_make_progress(processes, stock, tmp_path):
    cluster = serve(processes, tmp_path, "--full-every=1", **SLOW)
    fill(cluster, stock)
    savers = [
        processes.start("psctl", "--servers", cluster.servers, "--timeout=1", "checkpoint") for _ in "ab"
    ]
    assert [saver.wait(TIMEOUT) for saver in savers] == [0, 0], [saver.stderr.read() for saver in savers]
    cluster.psctl("--timeout=1", "restore")
    cluster.psctl("--timeout=1", "shutdown")
    assert cluster.shards[0].process.wait(TIMEOUT) == 0
    assert names(tmp_path) == ["0000000001", "0000000002", "0000000003.final"]


@pytest.mark.slow
def test_a_trainer_waits_for_a_roll_back_that_makes_progress(processes, stock, tmp_path):
    cluster = serve(processes, tmp_path)
    fill(cluster, stock)
    trainer = Caller(processes, cluster.servers, PS_TIMEOUT=1)
    trainer.do("connect declare send step checkpoint send step get")
    crash(cluster)
    cluster.shards[0].start(**SLOW)
    assert trainer.do("roll-back get") == -1


def test_a_save_on_a_disk_that_stands_still_times_out_and_leaves_nothing(processes, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    cluster = serve(processes, tmp_path / "data", **preload("service/slow_disk"), DISK_PIPE=pipe)
    cluster.psctl("declare", "w", "--shape=1")
    assert "waiting for the disk" in cluster.psctl(f"--timeout={BRIEFLY}", "checkpoint", status=1).stderr
    with open(pipe, "r+b", buffering=0) as disk:
        disk.write(bytes(1000))
        cluster.psctl("checkpoint")
        assert names(tmp_path / "data") == ["0000000002"]
        crash(cluster)


def test_the_saves_of_another_job_are_no_progress(processes, stock, tmp_path):
    cluster = serve(processes, tmp_path)
    stuck = Caller(processes, cluster.servers, PS_TRAINERS=2, PS_RANK=0, PS_TIMEOUT=BRIEFLY)
    stuck.do("connect declare step")
    stuck.begin("checkpoint")
    other = stock(cluster.shards[0], job="other")
    other.declare("w", shape=[1])
    until(lambda: other.call("Checkpoint") and select.select([stuck.process.stdout], [], [], 0)[0])
    status, message = stuck.outcome()
    assert status == "PS_TIMEOUT" and "rank 1" in message


def test_a_checkpoint_that_one_shard_cannot_save_leaves_nothing_on_the_others(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir", tmp_path / "data-{}")
    cluster.psctl("declare", "w", "--shape=1")
    (tmp_path / "data-1/default").touch()
    for _ in range(3):
        assert "shard 1 at" in cluster.psctl("checkpoint", status=1).stderr
    until(lambda: not names(tmp_path / "data-0", 0, 2))
    (tmp_path / "data-1/default").unlink()


@pytest.mark.parametrize("committers", [0, 1])
def test_saves_whose_clients_died_do_not_pile_up_and_one_that_counts_stays(processes, tmp_path, committers):
    cluster = processes.cluster(2, "--data-dir", tmp_path, "--full-every=1")
    save_generations(cluster, 1)
    clients = [Client(shard.address) for shard in cluster.shards]
    for number in range(2, 6):
        answers = [client.call("Checkpoint", phase="PHASE_PREPARE", ticket=number) for client in clients]
        committed = max(answer.committed for answer in answers)
        for client in clients:
            client.call(
                "Checkpoint", phase="PHASE_SAVE", ticket=number, id=number, discard=True, committed=committed
            )
        for client in clients[: committers * (number == 2)]:
            client.call("Checkpoint", phase="PHASE_COMMIT", ticket=number, id=number)
    kept = ["0000000001", "0000000002"][: 1 + committers] + ["0000000004.saved", "0000000005.saved"]
    assert names(tmp_path, 0, 2) == names(tmp_path, 1, 2) == kept
    cluster.psctl("restore")
    assert whole_generation(cluster) == 1
