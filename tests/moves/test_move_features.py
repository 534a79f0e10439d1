"""Every other feature, across a move."""

import concurrent.futures
import json
import signal
import time

import numpy as np
import pytest
from support.counters import Counters
from support.filling import check_whole, fill, rows_of, scanned
from support.following import catch_up, model_of
from support.moving import stopping_at
from support.processes import HIDES_GRPC, TIMEOUT
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient

OPTIMIZERS = ["sgd(lr=0.1,momentum=0.9)", "adam(lr=0.1)", "adagrad(lr=0.1)", "ftrl(lr=0.1)"]


def train_everything(client, between):
    dice = np.random.default_rng(1)
    dense = [
        client.declare_dense(f"d{i}", 200_000, optimizer=each, init="normal")
        for i, each in enumerate(OPTIMIZERS)
    ]
    tables = [
        client.declare_table(f"t{i}", 3, optimizer=each, init="uniform") for i, each in enumerate(OPTIMIZERS)
    ]
    tables += [
        client.declare_table("narrow", 3, optimizer="rowwise_adagrad(lr=0.1)", storage="bfloat16"),
        client.declare_table("brief", 3, optimizer="adam(lr=0.1)", expire_steps=2),
        client.declare_table("wide", 40_000, optimizer="adam(lr=0.1)"),
    ]
    client.declare_dense("counts", 200_000, dtype="int64").assign(np.arange(200_000))
    client.declare_dense("untouched", 200_000, init="normal")
    for step in range(8):
        for variable in dense:
            variable.send(dice.standard_normal(200_000, np.float32))
        for table in tables:
            ids = dice.integers(0, 10 if table.name == "wide" else 2000, 5 if table.name == "wide" else 500)
            table.send(ids, dice.standard_normal((len(ids), table.width), np.float32))
        client.step(state=f"after {step}".encode())
        if step == 1:
            dense[1].tune("lr=0.5")
            tables[1].tune("lr=0.25")
        client.wait()
        between(step)
    assert client.progress().state == b"after 7"


def test_optimizer_state_tuning_dtypes_and_expiry_move_with_the_values(shards, connect, processes, tmp_path):
    plain, cluster = processes.cluster(1), shards(2)
    train_everything(connect(plain, rank=0, trainers=1), lambda step: None)
    train_everything(
        connect(cluster, rank=0, trainers=1), lambda step: step in (2, 4) and cluster.reshard(6 - step)
    )
    cluster.reshard(3)
    assert model_of(cluster, tmp_path) == model_of(plain, tmp_path)


def test_all_jobs_move_and_a_new_one_may_begin_meanwhile(shards, connect):
    cluster = shards(2, variables={2: stopping_at("move: copying rows")})
    runs = [Counters(cluster, n_trainers=2, PS_JOB=mode, PS_MODE=mode) for mode in ("sync", "async")]
    idle = fill(connect(cluster, job="idle"), 1000)
    for counters in runs:
        counters.run(1)
        counters.begin()
    psctl = cluster.begin_reshard(3)
    stopped = cluster.await_stop(2)
    late = fill(connect(cluster, job="late"), 1000)
    stopped.process.send_signal(signal.SIGCONT)
    assert psctl.wait(TIMEOUT) == 0, psctl.stderr.read()
    for mode, counters in zip(("sync", "async"), runs, strict=True):
        counters.end()
        assert set(cluster.json("--job", mode, "get", "w")) == {
            2 * cluster.json("--job", mode, "status")[2]["job"]["step"]
        }
    check_whole(idle, 1000)
    check_whole(late, 1000)


def test_writes_and_removals_during_the_copying_arrive(shards, connect):
    cluster = shards(3)
    client = connect(cluster)
    table, dice, present = fill(client, 60_000), np.random.default_rng(2), set(range(60_000))
    for n_shards in (2, 4):
        psctl = cluster.begin_reshard(n_shards, "--rate", "500K")
        while psctl.poll() is None:
            gone, made = dice.integers(0, 120_000, 200), dice.integers(0, 120_000, 200)
            table.delete(gone)
            table.assign(made, rows_of(made))
            client.wait()
            present -= set(gone.tolist())
            present |= set(made.tolist())
        assert psctl.returncode == 0, psctl.stderr.read()
        del cluster.psds[n_shards:]
        assert scanned(table).tolist() == sorted(present)
        share = 1 / 3 if n_shards == 2 else 1 / 2
        assert json.load(psctl.stdout)["rows"] == pytest.approx(share * len(present), rel=0.03)


def test_a_row_limit_stays_that_of_the_whole_table_and_evicts_nothing_in_a_move(shards, connect):
    cluster = shards(3)
    client = connect(cluster)
    table = fill(client, 28_000, max_rows=30_000)
    for n_shards in (1, 4):
        cluster.reshard(n_shards)
        check_whole(table, 28_000)
    fill(client, 20_000, first=28_000, max_rows=30_000)
    until(lambda: client.list()[0].rows == 30_000)
    assert np.isin(np.arange(28_000, 48_000), scanned(table)).all()


def test_rows_keep_their_age_in_seconds_on_a_shard_that_has_served_for_less(shards, connect):
    cluster = shards(1)
    client = connect(cluster)
    table = fill(client, 1000, optimizer="sgd(lr=1)", expire_seconds=1000)
    until(lambda: table.inspect().ages.min >= 2)
    began = time.monotonic()
    cluster.reshard(3)
    ages = table.inspect().ages  # whole seconds, which the shards' clocks count from different moments
    assert ages.min >= 1 and ages.max - ages.min <= 1 + int(time.monotonic() - began)


def test_a_scan_across_a_move_says_so(shards, connect):
    cluster = shards(2)
    pages = fill(connect(cluster), 1000).scan_ids(page=10)
    next(pages)
    cluster.reshard(3)
    with pytest.raises(psclient.Error, match="number of shards has changed"):
        list(pages)


def test_followers_serve_throughout_and_find_the_new_shards(shards, connect, processes, tmp_path):
    cluster = shards(2)
    fill(connect(cluster), 20_000)
    followers, counters = processes.followers(cluster, shares=2), Counters(cluster, n_trainers=2)
    counters.run(1)
    catch_up(followers)
    served = connect(followers).open("rows")
    counters.begin()
    for n_shards in (3, 1):
        psctl = cluster.begin_reshard(n_shards, "--rate", "500K")
        while psctl.poll() is None:
            assert np.array_equal(served.prefetch(np.arange(20_000)).result(), rows_of(np.arange(20_000)))
        assert psctl.returncode == 0, psctl.stderr.read()
        del cluster.psds[n_shards:]
    counters.end()
    catch_up(followers)
    assert model_of(followers, tmp_path) == model_of(cluster, tmp_path)


def test_a_checkpoint_during_the_copying_has_only_a_shards_own_rows(shards, connect, tmp_path):
    cluster = shards(2, disks=True)
    table = fill(connect(cluster), 200_000)
    used = cluster.json("status")[0]["memory_used"]
    psctl = cluster.begin_reshard(1, "--rate", "300K")
    until(lambda: cluster.json("status")[0]["memory_used"] > used + 200_000)
    cluster.psctl("checkpoint", "meanwhile")
    psctl.send_signal(signal.SIGINT)
    assert psctl.wait(TIMEOUT) == 1
    check_whole(table, 200_000)
    cluster.psctl("checkpoint")  # which builds on the first, and must not remove what was dropped
    cluster.psctl("backup", tmp_path / "backup")
    cluster.psctl("restore", "--from", tmp_path / "backup")
    check_whole(connect(cluster).open("rows"), 200_000)


def hold_steps_in_a_move(shards, connect, n_trainers, phase="waiting for the jobs to finish their steps"):
    """The cluster refuses checkpoints and holds gradients back, until `finish_move` is called."""
    cluster = shards(1, disks=True, variables={1: stopping_at(phase)})
    trainers = [connect(cluster, rank=rank, trainers=n_trainers) for rank in range(n_trainers)]
    weight = trainers[0].declare_dense("w", 1, optimizer="add")
    psctl = cluster.begin_reshard(2)
    stopped = cluster.await_stop(1)

    def finish_move():
        stopped.process.send_signal(signal.SIGCONT)
        assert psctl.wait(TIMEOUT) == 0, psctl.stderr.read()

    return cluster, trainers, weight, finish_move


def test_a_checkpoint_that_is_tried_again_does_not_overtake_the_trainers_step(shards, connect):
    _, [trainer], weight, finish_move = hold_steps_in_a_move(shards, connect, 1)

    def await_refusals(count):
        before = trainer.stats().shards[0].errors
        until(lambda: trainer.stats().shards[0].errors >= before + count)

    saved = trainer.checkpoint(detached=True)
    await_refusals(1)
    weight.send(np.ones(1, np.float32))
    trainer.step()
    value = weight.get()
    await_refusals(3)
    finish_move()
    assert value.result() == [1]
    saved.result()


def test_a_checkpoint_has_the_steps_before_it_though_a_move_comes_between(shards, connect):
    cluster, [trainer, other], weight, finish_move = hold_steps_in_a_move(shards, connect, 2)
    for _ in range(3):
        weight.send(np.ones(1, np.float32))
        trainer.step()
    saved = trainer.checkpoint("mine", detached=True)
    finish_move()
    other.step()
    with pytest.raises(TimeoutError):
        saved.result(timeout=0.5)
    other.step()
    other.step()
    saved.result()
    assert [each["step"] for each in cluster.json("checkpoints") if each["name"] == "mine"] == [3]


def test_a_checkpoint_that_a_move_interrupts_does_not_wait_for_a_later_barrier(shards, connect):
    _, [trainer, other], _, finish_move = hold_steps_in_a_move(shards, connect, 2, "passing on the rest")
    saved = trainer.checkpoint(detached=True)
    passed = trainer.barrier()
    assert not saved.done()
    finish_move()
    saved.result()
    other.barrier().result()
    passed.result()


def test_dropping_a_variable_undoes_the_move_and_says_why(shards, connect):
    cluster = shards(1)
    fill(connect(cluster), 200_000)
    psctl = cluster.begin_reshard(2, "--rate", "300K")
    until(lambda: cluster.json("status")[0]["move_rows"])
    cluster.psctl("drop", "rows")
    assert psctl.wait(TIMEOUT) == 1 and "'rows' has been dropped" in psctl.stderr.read()


def test_clients_connect_declare_checkpoint_and_complete_at_any_moment_of_a_move(shards, connect):
    cluster, is_over = shards(2, "--keep", 1, disks=True), False

    counts = dict.fromkeys("ab", 0)

    def come_and_go(job):
        for count in range(10**6):
            with psclient.connect(
                servers=cluster.servers, job=job, rank=0, trainers=1, timeout=TIMEOUT
            ) as client:
                client.declare_table(f"t{count % 20}", 1)
                vector = client.declare_dense("w", 200_000, optimizer="sgd(lr=1)")
                vector.send(np.full(200_000, -1, np.float32))
                client.step()
                assert set(vector.get().result()) == {count + 1}
                assert len(client.list()) == min(count, 19) + 2
                if count % 10 == 9:
                    client.checkpoint().result()
            counts[job] = count
            if is_over:
                return count

    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = [pool.submit(come_and_go, job) for job in "ab"]
        try:
            for number, n_shards in enumerate((3, 1, 4, 2), 2):
                until(lambda n=number: min(counts.values()) >= n or any(each.done() for each in running))
                cluster.reshard(n_shards)
        finally:
            is_over = True
        assert all(each.result() > 4 for each in running)


def test_a_trainer_joins_an_elastic_run_after_a_move(shards, connect):
    cluster = shards(1)
    first = connect(cluster, rank=0, trainers=1, elastic=True)
    vector = first.declare_dense("w", 300_000, optimizer="sgd(lr=1)", reduce="sum")
    first.barrier().result()
    cluster.reshard(3)
    second = connect(cluster, rank=1, trainers=1, elastic=True)
    for client in (first, second):
        client.open("w").send(np.ones(300_000, np.float32))
        client.step()
        client.barrier()
    second.wait()
    assert set(vector.get().result()) == {-2}


def test_a_straggler_under_a_quorum_goes_on_after_a_move(shards, connect):
    cluster, ones = shards(3), np.ones(500_000, np.float32)
    fast, slow = (connect(cluster, rank=rank, trainers=2, quorum=1) for rank in range(2))
    ahead, behind = (client.declare_dense("w", len(ones), optimizer="sgd(lr=1)") for client in (fast, slow))
    behind.send(ones).result()
    ahead.send(ones)
    fast.step().result()
    cluster.reshard(1)
    behind.send(ones)
    slow.step().result()
    assert set(behind.get().result()) == {-1}
    behind.send(ones)
    slow.step()
    assert set(behind.get().result()) == {-2}


@pytest.mark.parametrize("n_shards", [3, 1])
def test_a_gradient_that_is_not_finite_changes_no_shard_when_it_is_split_again(shards, connect, n_shards):
    cluster = shards(2, variables={1: stopping_at("move: passing on the rest")})
    trainer = connect(cluster, rank=0, trainers=1, mode="async")
    table, ids = fill(trainer, 1000, optimizer="sgd(lr=1)"), np.arange(1000)
    psctl = cluster.begin_reshard(n_shards)
    stopped = cluster.await_stop(1)
    gradient = np.ones_like(rows_of(ids))
    gradient[500, 1] = np.nan
    sending = table.send(ids, gradient)
    stopped.process.send_signal(signal.SIGCONT)
    with pytest.raises(psclient.Error, match="finite"):
        sending.result()
    assert psctl.wait(TIMEOUT) == 0
    check_whole(connect(cluster).open("rows"), 1000)
