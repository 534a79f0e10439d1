"""Nothing is lost or doubled when either psd of a pair ends."""

import random
import signal
import time

import pytest
from support.counters import Counters
from support.demo import bits_after, train_demo
from support.pairs import Pairs
from support.processes import SANITIZED, slow
from support.waiting import until


def kill_in_a_round(cluster, counters, rounds, shard=0, role=0):
    victim = cluster.await_sync()[shard][role]
    value = counters.run(rounds, victim)
    assert victim.await_exit() == -signal.SIGKILL
    victim.start()
    return value


@pytest.mark.slow
@pytest.mark.parametrize("n_takeovers", [2, 50])
def test_a_hundred_thousand_sends_of_one_through_takeovers_give_a_hundred_thousand(pairs, n_takeovers):
    cluster = pairs()
    counters = Counters(cluster, burst=500, PS_MODE="async")
    for _ in range(n_takeovers):
        kill_in_a_round(cluster, counters, 200 // n_takeovers)
    counters.complete()
    assert cluster.json("get", "w") == [100_000] * 300
    assert cluster.json("status")[0]["pair"]["takeovers"] == n_takeovers


@pytest.mark.parametrize(
    ("transport", "mode"),
    [
        ("shm", "sync"),
        ("tcp", "async"),
        slow("grpc", "sync"),
        slow("shm", "async"),
        slow("tcp", "sync"),
        slow("grpc", "async"),
    ],
)
def test_steps_messages_calls_and_tensors_count_once_whichever_psd_is_killed(pairs, transport, mode):
    cluster = pairs(2)
    counters = Counters(cluster, 3, burst=2, mail=True, PS_MODE=mode, PS_TRANSPORTS=transport, PS_LANES=2)
    for shard, role in (0, 0), (1, 0), (0, 1), (0, 0):
        kill_in_a_round(cluster, counters, 20, shard, role)
    counters.complete()
    assert cluster.json("get", "w") == [3 * 2 * 80] * 300


@pytest.mark.slow
def test_both_psds_of_every_pair_are_restarted_in_turn_under_load(pairs):
    cluster = pairs(2, disks=True)
    counters = Counters(cluster, 2, mail=True, PS_CHECKPOINT_STEPS=200)
    before = counters.run(1)
    counters.begin()
    for shard in range(2):
        for psd in reversed(cluster.await_sync()[shard]):
            psd.stop()
            psd.start()
            cluster.await_sync()
    assert counters.end() > before
    counters.complete()
    assert [status["pair"]["takeovers"] for status in cluster.json("status")] == [1, 1]
    assert not any("TAKES OVER" in psd.log for pair in cluster.psds for psd in pair)


@pytest.mark.parametrize("uses_etcd", [True, False])
def test_switchovers_under_load_exchange_the_roles(processes, etcd, uses_etcd):
    cluster = Pairs(processes, 2, etcd=etcd if uses_etcd else None).start()
    counters = Counters(cluster, 2, mail=True)
    counters.run(1)
    counters.begin()
    first, second = cluster.await_sync()
    assert cluster.json("switchover", "--shard", 1) == [{"shard": 1, "primary": second[1].address}]
    assert cluster.await_sync() == [first, second[::-1]]
    assert cluster.psctl("switchover").stdout.count("has handed over") == 2
    assert cluster.await_sync() == [first[::-1], second]
    counters.end()
    counters.complete()


def test_a_trainer_that_was_told_only_of_the_primary_finds_the_standby(pairs):
    cluster = pairs()
    [[primary, _]] = cluster.await_sync()
    counters = Counters(cluster, PS_SERVERS=primary.address)
    assert counters.run(10, primary) == 10
    assert primary.await_exit() == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "epochs", "period"), [("shm", 1, 0.1), *((name, 5, 2) for name in ("shm", "tcp", "grpc"))]
)
def test_the_demo_ends_with_the_same_bits_though_psds_are_killed_at_random(
    processes, pairs, tmp_path, transport, epochs, period
):
    if SANITIZED:
        pytest.skip("it would take minutes")
    plain = processes.cluster(2)
    expected = bits_after(plain, train_demo(processes, plain, epochs), tmp_path / "plain.safetensors")
    cluster, chance, n_kills = pairs(2, "--takeover-after", 0.3, disks=True), random.Random(transport), 0
    trainers = train_demo(
        processes, cluster, epochs, PS_TRANSPORTS=transport, PS_LANES=2, PS_CHECKPOINT_STEPS=100
    )
    until(lambda: (cluster.json("status")[0]["job"] or {}).get("step"))
    while trainers[0].poll() is None:
        due = time.monotonic() + period
        victim = chance.choice(cluster.await_sync())[chance.randrange(2) if n_kills else 0]
        victim.kill()
        victim.start()
        n_kills += 1
        time.sleep(max(0, due - time.monotonic()))  # the pace of the fault
    assert bits_after(cluster, trainers, tmp_path / "paired.safetensors") == expected
    assert any(status["pair"]["takeovers"] for status in cluster.json("status"))
    assert max(each["step"] for each in cluster.json("checkpoints")) == 468 * epochs // 100 * 100
