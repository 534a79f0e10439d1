"""Shards have had the same steps, or they say that they have not."""

import re
import resource
import signal
from pathlib import Path

import pytest
from counting import N_ROWS, Counters, counts, jobs, train_to
from support.guarded import Caller, await_line
from support.processes import SANITIZED, TIMEOUT, suspend
from support.scraping import WITH_METRICS, Page
from support.stock import refusal, trainer
from support.waiting import until


@pytest.mark.parametrize(
    ("n_restarts", "variables"),
    [
        pytest.param(6, {}, id="6"),
        pytest.param(
            6, dict(PS_TRANSPORTS="grpc", PS_LANES=2, PS_CHECKPOINT_STEPS=5), id="lanes and checkpoints"
        ),
        pytest.param(6, dict(PS_MODE="async"), id="async"),
        pytest.param(200, {}, marks=pytest.mark.slow, id="200"),
        pytest.param(200, dict(PS_TRANSPORTS="grpc"), marks=pytest.mark.slow, id="200 over grpc"),
    ],
)
def test_clean_restarts_under_training_lose_no_step(processes, stock, n_restarts, variables):
    cluster = processes.cluster(2, "--data-dir", "data")
    clients = [stock(shard) for shard in cluster.shards]
    counters = Counters(processes, cluster, "continue", **variables)
    for number in range(n_restarts):
        counters.await_steps(clients[number % 2])
        shard = cluster.shards[1 - number % 2]
        shard.stop()
        assert "drain failed" not in shard.log
        shard.start()
        clients[1 - number % 2] = stock(shard)
    counters.await_steps(clients[0])
    assert min(counters.finish()) >= n_restarts
    step, other = jobs(cluster, "step")
    assert len(counts(cluster)) == 1 and step == other
    if "PS_MODE" not in variables:  # in an async run, a trainer that is behind moves up when it recovers
        assert counts(cluster) == {2 * step}
    assert jobs(cluster, "skipped_steps") == [0, 0]


@pytest.mark.parametrize("recovery", ["continue", "roll-back"])
def test_the_steps_that_a_crash_costs_are_told_or_rolled_back(processes, stock, tmp_path, recovery):
    cluster = processes.cluster(2, "--data-dir", "data", *WITH_METRICS)
    counters, first, second = Counters(processes, cluster, recovery), *cluster.shards
    counters.await_steps(stock(second))
    saved = cluster.json("checkpoint")["step"]
    counters.await_steps(stock(second))
    second.stop(signal.SIGKILL)
    second.start()
    counters.await_steps(stock(second))
    counters.finish()
    (step, _), (none, n_skipped) = jobs(cluster, "step"), jobs(cluster, "skipped_steps")
    assert counts(cluster) == {2 * step, 2 * (step - n_skipped)} and none == 0
    assert [Page(shard)("psd_job_skipped_steps") for shard in (first, second)] == [0, n_skipped]
    assert (n_skipped > 0) == (recovery == "continue")
    if n_skipped:
        assert f"SKIPPED {n_skipped} steps" in cluster.psctl("status").stdout
        exported = cluster.psctl("export", tmp_path / "out", "--checkpoint", cluster.json("checkpoint")["id"])
        assert f"shard 1 had skipped {n_skipped} of" in exported.stderr
        second.stop()
        assert f"SKIPPED steps {saved + 1} to {saved + n_skipped}" in second.log
        second.start()
        assert jobs(cluster, "skipped_steps") == [0, n_skipped]


def take_step(client):
    client.send("counts", [1] * len(client.ids), ids=client.ids)
    client.step()


@pytest.fixture
def torn(processes, stock):
    """A job with a checkpoint of step 1, whose trainer died when step 3 had reached shard 0 alone."""
    cluster = processes.cluster(2, "--data-dir", "data", *WITH_METRICS)
    cluster.psctl("declare", "counts", "--width=1", "--optimizer=add")
    clients = [stock(shard, trainer=trainer(0, 1, lease=2)) for shard in cluster.shards]
    for client in clients:
        client.ids = [
            row for row in range(N_ROWS) if not client.start("Prefetch", name="counts", ids=[row]).exception()
        ]
    for client in clients:
        take_step(client)
    saving = processes.start("psctl", "--servers", cluster.servers, "checkpoint")

    def has_saved():
        for client in clients:  # this renews its lease
            client.call("Prefetch", name="counts", ids=client.ids)
        return saving.poll() is not None

    until(has_saved)
    assert saving.returncode == 0, saving.stderr.read()
    for client in [*clients, clients[0]]:
        take_step(client)
    until(lambda: jobs(cluster, "run") == [None, None])
    assert counts(cluster) == {2, 3}
    return cluster


def test_roll_back_undoes_a_step_that_reached_one_shard(processes, torn):
    train_to(processes, torn, 5, PS_RECOVERY="roll-back")
    assert counts(torn) == {5} and jobs(torn, "skipped_steps") == [0, 0]


def test_otherwise_that_step_is_logged_counted_and_shown(processes, torn):
    train_to(processes, torn, 5)
    assert counts(torn) == {4, 5} and jobs(torn, "skipped_steps") == [0, 1]
    assert "SKIPPED 1 step;" in torn.psctl("status").stdout
    assert Page(torn.shards[1])("psd_job_skipped_steps") == 1
    assert "SKIPPED step 3" in await_line(torn.shards[1], "SKIPPED")


def test_psctl_warns_of_a_model_of_mixed_steps(torn):
    for command in ["status"], ["export", torn.shards[0].processes.directory / "model"], ["ls"]:
        assert "shard 1 has the values of step 2, and the job is at step 3" in torn.psctl(*command).stderr
    torn.psctl("restore")
    assert torn.psctl("status").stderr == ""


def test_shards_that_are_a_step_apart_are_not_saved_as_one_checkpoint(torn):
    assert "step 2, while another shard is at step 3" in torn.psctl("checkpoint", status=1).stderr
    assert [entry["step"] for entry in torn.json("checkpoints")] == [1]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer reserves terabytes")
def test_a_step_that_cannot_be_applied_ends_the_run_and_is_counted(processes, stock):
    cluster = processes.cluster(1, "--memory=4G")
    pid, worker = cluster.shards[0].process.pid, stock(cluster.shards[0], trainer=trainer(0, 1))
    worker.declare("t", width=1024, optimizer="adam")
    for first in range(0, 8192, 512):
        worker.send("t", [1] * 1024 * 512, ids=range(first, first + 512))
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    resource.prlimit(pid, resource.RLIMIT_DATA, (used + (16 << 20), resource.RLIM_INFINITY))
    _, message = refusal(worker.step)
    resource.prlimit(pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    assert "could apply step 1 only in part: variable 't'" in message and "the system refused" in message
    assert jobs(cluster, "skipped_steps") == [1]


def test_a_quorum_that_outruns_a_trainer_skips_no_step(processes, stock):
    cluster = processes.cluster(2)
    counters = Counters(processes, cluster, "continue", 3, PS_QUORUM=1)
    counters.await_steps(stock(cluster.shards[0]), 3000)
    assert counters.finish() == [0] * 3
    assert min(jobs(cluster, "dropped_gradients")) > 0 and jobs(cluster, "skipped_steps") == [0, 0]
    for shard in cluster.shards:
        shard.stop()
        assert "went on without" not in shard.log


def test_a_drain_lets_an_async_trainer_finish_its_batch(processes):
    cluster = processes.cluster(1, "--data-dir=data", f"--drain={TIMEOUT}")
    caller, (shard,) = Caller(processes, cluster.servers, PS_MODE="async"), cluster.shards
    caller.do("connect declare send send_rows step send")
    shard.process.terminate()
    shard.await_log("stopping")
    # Then it admits nobody, and the trainer has heard of it.
    until(lambda: cluster.psctl("--timeout=1", "status", status=None).returncode == 1)
    caller.do("send_rows step")
    assert shard.process.wait(TIMEOUT) == 0
    shard.start()
    assert cluster.json("get", "w") == cluster.json("prefetch", "t", "--ids=7") == [-2]


def test_a_drain_that_a_frozen_trainer_holds_up_ends_and_says_so(processes):
    cluster = processes.cluster(1, "--data-dir=data", "--drain=1")
    frozen = Caller(processes, cluster.servers)
    frozen.do("connect declare send step get")
    suspend(frozen.process)
    cluster.shards[0].stop()
    assert "the drain failed after 1 s" in cluster.shards[0].log and "rank 0" in cluster.shards[0].log
    cluster.shards[0].start()
    assert cluster.json("get", "w") == [-1]
