"""Idle clients on shared memory cost no pages and no CPU, and many busy ones share few threads."""

import os
import re
import time
from pathlib import Path

import adders
import pytest
from support.waiting import until

LARGE = 4_000_000
LONG_LEASE = 3600  # which makes pings rare


def ring_kib(process):
    """How much of its rings is in memory."""
    maps = Path(f"/proc/{process.pid}/smaps").read_text()
    sizes = re.findall(r"memfd:psd-ring.*?^Rss: +(\d+) kB", maps, re.DOTALL | re.MULTILINE)
    assert sizes
    return sum(map(int, sizes))


@pytest.mark.parametrize("lease", [15, 2])
def test_an_idle_clients_ring_gives_its_pages_back_and_works_again(processes, lease):
    shard = processes.shard()
    adder = adders.start(processes, shard.address, LARGE, PS_LEASE=lease)
    assert adders.line(adder) == "shm"

    def grows():
        adders.train([adder], 1)
        return ring_kib(shard.process) > 1024

    until(grows)
    until(lambda: ring_kib(shard.process) + ring_kib(adder) <= 256)
    adders.train([adder], 2)
    adders.finish([adder])


def activity(process):
    """For each ring thread: how often it has gone to sleep or been preempted, and its CPU time."""
    found = {}
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        try:
            status, stat = (task / "status").read_text(), (task / "stat").read_text()
        except (FileNotFoundError, ProcessLookupError):  # gRPC's threads come and go
            continue
        if "(psd-poll)" in stat:
            found[task.name] = re.findall(r"ctxt_switches:\s+(\d+)", status), stat.split()[13:15]
    return found


def test_the_ring_threads_sleep_while_the_clients_are_idle(processes):
    shard = processes.shard("--threads", 3)
    team = [
        adders.start(processes, shard.address, PS_RANK=rank, PS_TRAINERS=3, PS_LEASE=LONG_LEASE)
        for rank in range(3)
    ]
    assert [adders.line(adder) for adder in team] == ["shm"] * 3
    adders.train(team, 5)

    def stands_still():
        before = activity(shard.process)
        assert len(before) == 3
        time.sleep(1.1)  # longer than any period of psd's
        return activity(shard.process) == before

    until(stands_still)
    adders.train(team, 1)
    adders.finish(team)


@pytest.mark.parametrize("n_threads, lanes", [(1, 1), (2, 2)])
def test_many_more_trainers_than_cores_and_threads_get_exact_values(processes, n_threads, lanes):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    cluster = processes.cluster(2, "--threads", n_threads)
    variables = dict(PS_TRAINERS=24, PS_LANES=lanes, PS_LEASE=120)
    team = [
        adders.start(processes, cluster.servers, 140001, ["taskset", "-c", cores], PS_RANK=rank, **variables)
        for rank in range(24)
    ]
    assert [adders.line(adder) for adder in team] == ["shm shm"] * 24
    adders.train(team, 6)
    adders.finish(team)
