"""The lanes and the threads that a client takes by itself."""

import os
from pathlib import Path

import adders
import pytest
from support.waiting import until

BLOCK = 65536


def lanes_of_trainers(cluster):
    """By shard."""
    return [{c["lanes"] for c in shard["clients"] if c["rank"] >= 0} for shard in cluster.json("status")]


@pytest.mark.parametrize(
    "n_threads, n_trainers, n_blocks, n_lanes",
    [(8, 1, 7, 1), (8, 1, 17, 2), (8, 1, 64, 4), (3, 1, 64, 3), (4, 2, 64, 2), (2, 2, 64, 1)],
)
def test_a_large_variable_takes_as_many_lanes_as_the_shard_has_threads_to_spare(
    processes, n_threads, n_trainers, n_blocks, n_lanes
):
    cluster = processes.cluster(1, f"--threads={n_threads}")
    team = [
        adders.start(processes, cluster.servers, n_blocks * BLOCK, PS_RANK=rank, PS_TRAINERS=n_trainers)
        for rank in range(n_trainers)
    ]
    assert all(adders.line(adder) == "shm" for adder in team)
    assert lanes_of_trainers(cluster) == [{1}]  # a lane is dialled when it is first used
    adders.train(team, 3)
    assert lanes_of_trainers(cluster) == [{n_lanes}]
    adders.finish(team)


def test_the_setting_outranks_the_choice(processes):
    cluster = processes.cluster(1, "--threads=8")
    adder = adders.start(processes, cluster.servers, 64 * BLOCK, PS_LANES=1)
    assert adders.line(adder) == "shm"
    adders.train([adder], 1)
    assert lanes_of_trainers(cluster) == [{1}]
    adders.finish([adder])


def worker_ticks(adder):
    """The CPU time of each of its workers."""
    stats = [path.read_text() for path in Path(f"/proc/{adder.pid}/task").glob("*/stat")]
    return [sum(map(int, stat.split()[13:15])) for stat in stats if "(ps-worker)" in stat]


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_a_trainer_with_several_shards_moves_large_values_on_several_threads(processes, transport):
    cluster = processes.cluster(3)
    variables = dict(PS_TRANSPORTS=transport, PS_IO_THREADS=2, PS_LANES=1)
    small = adders.start(processes, cluster.servers, 1000, PS_JOB="small", **variables)
    large = adders.start(processes, cluster.servers, 40 * BLOCK, **variables)
    assert adders.line(small) == adders.line(large)
    adders.train([small, large], 2)
    assert worker_ticks(small) == [] and len(worker_ticks(large)) == 1
    if len(os.sched_getaffinity(0)) > 1:
        until(lambda: adders.train([large], 2) or worker_ticks(large)[0])
    adders.finish([small, large])
