"""SIGTERM, psctl shutdown and --exit-when-done."""

import os
import shutil
import signal

import pytest
from support.frames import Stream
from support.guarded import Caller
from support.preloading import preload
from support.processes import BRIEFLY, Cluster, suspend
from support.stock import control, refusal, trainer
from support.waiting import until

OP_SHUTDOWN = 28


def stop(cluster, how):
    if how == "SIGTERM":
        for shard in cluster.shards:
            shard.process.terminate()
    else:
        cluster.psctl("shutdown", PS_TRANSPORTS=how)
    assert [shard.await_exit() for shard in cluster.shards] == [0] * len(cluster.shards)


def n_waiting(client, job="default"):
    return sum(member.waits_at_barrier for member in client.call("Status", job=job).job.run.members)


@pytest.mark.parametrize("how", ["SIGTERM", "grpc", "tcp", "shm"])
def test_a_stop_wakes_all_who_wait_and_saves_the_model(processes, stock, how):
    cluster = processes.cluster(2, "--data-dir=data{}")
    clients = [stock(shard) for shard in cluster.shards]
    cluster.psctl("declare", "kept", "--shape=2", "--optimizer=add")
    cluster.psctl("send", "kept", "[3, 4]")
    callers = [
        Caller(processes, cluster.servers, PS_TRANSPORTS=transport, PS_RANK=rank, PS_TRAINERS=3)
        for rank, transport in enumerate(["grpc", "shm"])
    ]
    for caller in callers:
        caller.do("connect")
        caller.begin("barrier")
    unary = clients[0].start("Barrier", job="other", trainer=trainer(0, 2))
    until(lambda: n_waiting(clients[0]) == 2 and n_waiting(clients[0], "other"))
    stop(cluster, how)
    assert refusal(unary.result) == ("UNAVAILABLE", "the server is shutting down")
    for caller in callers:
        for status, message in (caller.outcome(), caller.attempt("step")):
            assert status == "PS_STOPPED" and "the server is shutting down" in message and "shard " in message
        caller.close()
    for shard in cluster.shards:
        shard.start()
    assert cluster.json("get", "kept") == [3, 4]


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
def test_trainers_recover_from_the_stop_of_one_shard_and_lose_no_step(processes, stock, transport):
    cluster = processes.cluster(2, "--data-dir=data{}")
    first, second = callers = [
        Caller(processes, cluster.servers, PS_TRANSPORTS=transport, PS_RANK=rank, PS_TRAINERS=2)
        for rank in range(2)
    ]
    for caller in callers:
        caller.do("connect declare send step")
    assert first.do("get") == second.do("get") == -1
    first.begin("barrier")
    client = stock(cluster.shards[0])
    until(lambda: n_waiting(client))
    cluster.shards[0].stop()
    assert first.outcome()[0] == "PS_STOPPED"
    first.begin("recover")
    cluster.shards[0].start()
    assert first.outcome()[0] == "PS_OK"
    assert second.attempt("barrier")[0] in ("PS_STOPPED", "PS_RESTARTED")
    second.do("recover")
    for caller in callers:
        caller.do("send step")
    for caller in callers:
        assert caller.do("get complete") == -2


def test_every_write_that_was_answered_is_in_the_final_checkpoint_and_no_other(processes, stock):
    cluster = processes.cluster(1, "--data-dir=data")
    caller = Caller(processes, cluster.servers, PS_OBSERVER=1, PS_RESEND=0, PS_TIMEOUT=2)
    caller.do("connect declare send")
    cluster.shards[0].process.terminate()
    n_answered = 1
    while (status := caller.attempt("send")[0]) == "PS_OK":
        n_answered += 1
    assert cluster.shards[0].await_exit() == 0
    cluster.shards[0].start()
    assert cluster.json("get", "w") == [-n_answered], status


@pytest.mark.parametrize("then", ["mended", "forced"])
def test_shutdown_leaves_every_shard_running_if_one_cannot_save(processes, tmp_path, then):
    cluster = processes.cluster(2, "--data-dir=data{}")
    caller = Caller(processes, cluster.servers)
    caller.do("connect declare send step get")
    shutil.rmtree(tmp_path / "data1")
    (tmp_path / "data1").touch()
    message = cluster.psctl("shutdown", status=1).stderr
    assert "shard 1 at" in message and "job 'default' was not saved" in message and "--force" in message
    assert caller.do("recover send step get") == -2
    if then == "forced":
        assert "job 'default' was not saved" in cluster.psctl("shutdown", "--force", status=1).stderr
        assert [shard.await_exit() for shard in cluster.shards] == [0, 1]
        return
    (tmp_path / "data1").unlink()
    stop(cluster, "grpc")
    for shard in cluster.shards:
        shard.start()
    assert cluster.json("get", "w") == [-2]


def test_a_shard_that_has_saved_exits_if_psctl_goes_away(processes, stock):
    cluster = processes.cluster(1, "--data-dir=data")
    stream = Stream(stock(cluster.shards[0]))
    stream.hello(1)
    stream.do(OP_SHUTDOWN, control.Shutdown(phase="PHASE_SAVE"))
    assert cluster.shards[0].process.poll() is None
    stream.finish()
    assert cluster.shards[0].await_exit() == 0


def test_shutdown_outwaits_a_drain_that_is_longer_than_its_timeout(processes):
    cluster = processes.cluster(2, f"--drain={BRIEFLY + 2}")
    frozen = Caller(processes, cluster.servers)
    frozen.do("connect")
    suspend(frozen.process)
    cluster.psctl(f"--timeout={BRIEFLY}", "shutdown")
    assert all(shard.await_exit() == 0 and "the drain failed" in shard.log for shard in cluster.shards)


def test_a_shutdown_that_times_out_on_a_disk_is_called_off_there_too(processes, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    cluster = Cluster([processes.shard("--data-dir=data", **preload("service/slow_disk"), DISK_PIPE=pipe)])
    cluster.psctl("declare", "w", "--shape=1")
    assert "called off" in cluster.psctl(f"--timeout={BRIEFLY}", "shutdown", status=1).stderr
    with open(pipe, "r+b", buffering=0) as disk:
        disk.write(bytes(1000))
        assert cluster.json("get", "w") == [0]
        cluster.shards[0].stop()


def test_a_forced_shutdown_stops_the_shards_that_answer(processes):
    cluster = processes.cluster(2)
    cluster.shards[0].stop()
    assert "shard 0 at" in cluster.psctl(f"--timeout={BRIEFLY}", "shutdown", "--force", status=1).stderr
    assert cluster.shards[1].await_exit() == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_status_reports_the_shards_that_answer_and_names_the_others(processes, how):
    cluster = processes.cluster(3)
    cluster.psctl("declare", "w", "--shape=1")
    silent = cluster.shards[1]
    silent.stop(how) if how == signal.SIGKILL else suspend(silent.process)
    done = cluster.psctl("--timeout=2", "status", status=1)
    assert done.stdout.count("job 'default': step 0") == 2
    assert f"shard 1/3 at {silent.address}: NO ANSWER" in done.stdout and silent.address in done.stderr
    shards = cluster.json("--timeout=2", "status", status=1)
    assert [(shard["shard"], bool(shard["error"])) for shard in shards] == [(0, False), (1, True), (2, False)]


def test_shutdown_stops_no_shard_unless_it_reaches_all(processes, stock):
    cluster = processes.cluster(2)
    cluster.shards[1].stop()
    assert "shard 1 at" in cluster.psctl(f"--timeout={BRIEFLY}", "shutdown", status=1).stderr
    assert stock(cluster.shards[0]).call("Status").shard == 0


def test_exit_when_done_waits_for_the_last_trainer_and_saves(processes):
    cluster = processes.cluster(2, "--exit-when-done", "--data-dir=data{}")
    for expected in (-1, -2):  # the run before the restart does not count
        cluster.psctl("declare", "by-an-observer", "--shape=1")
        callers = [Caller(processes, cluster.servers, PS_RANK=rank, PS_TRAINERS=2) for rank in range(2)]
        for caller in callers:
            caller.do("connect declare send step")
        for caller in callers:
            caller.do("complete")
            cluster.psctl("status")
            assert caller.do("get") == expected
            caller.close()
        assert [shard.await_exit() for shard in cluster.shards] == [0, 0]
        for shard in cluster.shards:
            shard.start()


@pytest.mark.parametrize("elastic", [0, 1])
def test_exit_when_done_fails_once_the_trainers_of_a_failed_run_stay_away(processes, elastic):
    shard = processes.shard("--exit-when-done", "--data-dir=data")
    caller = Caller(processes, shard.address, PS_JOIN_TIMEOUT=0.5, PS_ELASTIC=elastic)
    caller.do("connect declare send step get")
    caller.close()
    assert shard.await_exit() == 1
    assert "job 'default': its run failed, and no other began" in shard.log
    shard.start()
    assert "at step 1" in shard.log


def test_exit_when_done_succeeds_if_a_second_run_completes(processes):
    shard = processes.shard("--exit-when-done")
    for words in ("connect", "connect complete"):
        caller = Caller(processes, shard.address)
        caller.do(words)
        caller.close()
    assert shard.await_exit() == 0
