"""Trainers go on through moves, and notice nothing."""

import pytest
from support.counters import Counters
from support.demo import bits_after, train_demo
from support.processes import SANITIZED, slow
from support.waiting import until


def job_step(cluster):
    return (cluster.json("status")[0]["job"] or {}).get("step", 0)


def await_steps(cluster, count=2):
    first = job_step(cluster)
    until(lambda: job_step(cluster) >= first + count)


@pytest.mark.parametrize(
    "variables",
    [
        slow({"PS_MODE": "sync"}),
        {"PS_MODE": "sync", "PS_LANES": 3, "PS_TRANSPORTS": "tcp"},
        slow({"PS_MODE": "stale:1", "PS_TRANSPORTS": "grpc"}),
        slow({"PS_MODE": "async", "PS_LANES": 2}),
        slow({"PS_MODE": "sync", "PS_ELASTIC": 1}),
    ],
    ids=lambda variables: ",".join(map(str, variables.values())),
)
def test_gradients_messages_calls_and_untaken_tensors_count_once(shards, variables):
    cluster = shards(2)
    counters = Counters(cluster, n_trainers=3, burst=2, mail=True, large=True, **variables)
    counters.begin()
    for n_shards in (3, 5, 1, 2):
        await_steps(cluster)
        assert cluster.reshard(n_shards)["shards"] == n_shards
    await_steps(cluster)
    counters.end()
    steps = job_step(cluster)
    counters.complete()
    assert set(cluster.json("get", "w")) == {3 * 2 * steps}
    assert [each["job"]["skipped_steps"] for each in cluster.json("status")] == [0, 0]


@pytest.mark.parametrize("paired", [False, slow(True)])
@pytest.mark.parametrize(("transport", "disks"), [slow("shm", True), slow("tcp", False), slow("grpc", True)])
def test_the_demo_ends_with_the_same_bits_from_two_shards_to_three_five_and_one(
    processes, shards, tmp_path, transport, disks, paired
):
    if SANITIZED:
        pytest.skip("it would take minutes")
    plain, epochs = processes.cluster(2), 4
    expected = bits_after(plain, train_demo(processes, plain, epochs), tmp_path / "plain.safetensors")
    cluster = shards(2, disks=disks, paired=paired)
    periodic = {"PS_CHECKPOINT_STEPS": 100} if disks else {}
    trainers = train_demo(processes, cluster, epochs, PS_TRANSPORTS=transport, **periodic)
    for n_shards in (3, 5, 1):
        await_steps(cluster, 10)
        cluster.reshard(n_shards)
    assert trainers[0].poll() is None, "the demo has ended before the last move"
    assert bits_after(cluster, trainers, tmp_path / "moved.safetensors") == expected


@pytest.mark.slow
@pytest.mark.parametrize("n_moves", [4, 20])
def test_sends_of_one_add_up_exactly_through_moves_over_cut_links(shards, n_moves):
    cluster = shards(2)
    counters = Counters(cluster, burst=10, PS_MODE="async", PS_FAULTS="step:drop=1,get:fail=1")
    counters.begin()
    for move in range(n_moves):
        await_steps(cluster)
        cluster.reshard((3, 1, 4, 2)[move % 4])
    so_far = counters.end()
    total = max(5000 * n_moves, so_far + 10)
    counters.complete()
    assert so_far == 10 * job_step(cluster) < total
    assert Counters(cluster, burst=10, PS_MODE="async").run((total - so_far) // 10) == total
    assert set(cluster.json("get", "w")) == {total}
