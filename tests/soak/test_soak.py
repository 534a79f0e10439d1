"""Clients come, train, are killed and return while checkpoints run, and psd's use of the machine levels off.

It lasts PSD_SOAK_SECONDS, or 15 minutes. psd remembers a vanished observer for five minutes, so the first
third is left for filling up. Run pytest with -s to see the figures.
"""

import os
import random
import signal
import statistics
import threading
import time
from pathlib import Path

import pytest
from support.processes import TIMEOUT

SECONDS = float(os.environ.get("PSD_SOAK_SECONDS", 900))
ROUND_SECONDS = 10
KILLS_PER_ROUND = 8
TRAINERS = {"sync": 28, "async": 28}  # a job for each mode
OBSERVERS = 8

# How far the median of the last third may lie above that of the middle third. Some 200 clients are killed in
# between, so a file, a mapping or a gradient left behind by each is far beyond these. The resident size
# swings with the pages that the rings hold at the moment, and gRPC adds a thread when the machine is busy.
ALLOWED_GROWTH = {
    "resident KiB": 24576,
    "anonymous KiB": 8192,
    "memory_used KiB": 1024,
    "mappings": 16,
    "open files": 2,
    "threads": 4,
}


def client_settings():
    roles = [
        dict(PS_JOB=mode, PS_MODE=mode, PS_ELASTIC=1, PS_TRAINERS=count, PS_RANK=rank)
        for mode, count in TRAINERS.items()
        for rank in range(count)
    ] + [dict(PS_JOB="async", PS_OBSERVER=1)] * OBSERVERS
    return [role | dict(PS_TRANSPORTS=("shm", "grpc", "tcp")[i % 3]) for i, role in enumerate(roles)]


class Crowd:
    def __init__(self, processes, servers):
        self.processes = processes
        self.settings = [
            s | dict(PS_SERVERS=servers, PS_LEASE=4, PS_TIMEOUT=TIMEOUT) for s in client_settings()
        ]
        self.clients = {}

    def start(self, places):
        for i in places:
            self.clients[i] = self.processes.start("tests/soak/regular", **self.settings[i])

    def await_first_batch(self, places):
        for i in places:
            assert self.clients[i].stdout.readline().strip() == self.settings[i]["PS_TRANSPORTS"]

    def kill(self, places):
        for i in places:
            with self.clients.pop(i) as client:
                client.kill()
                assert (client.stdout.read(), client.wait(TIMEOUT)) == ("", -signal.SIGKILL)


def measure(cluster):
    proc = Path("/proc", str(cluster.shards[0].process.pid))
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    return {
        "resident KiB": int(status["VmRSS"].split()[0]),
        "anonymous KiB": int(status["RssAnon"].split()[0]),
        "mappings": len((proc / "maps").read_text().splitlines()),
        "open files": len(os.listdir(proc / "fd")),
        "threads": int(status["Threads"]),
        "memory_used KiB": int(cluster.json("status")[0]["memory_used"]) // 1024,
    }


def steps(cluster):
    return [int(cluster.json("--job", job, "status")[0]["job"]["step"]) for job in TRAINERS]


def play_round(cluster, crowd, victims):
    """The checkpoints are asked for while the victims' leases run out and their successors wait."""
    crowd.kill(victims)
    crowd.start(victims)
    for job in TRAINERS:
        cluster.psctl("--job", job, "checkpoint")
    crowd.await_first_batch(victims)


@pytest.mark.slow
def test_memory_and_open_files_level_off_while_clients_are_killed_and_return(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir", tmp_path / "data", "--threads", 2)
    shard = cluster.shards[0]
    log = []
    reader = threading.Thread(target=lambda: log.extend(shard.process.stderr), daemon=True)
    reader.start()  # or psd would fill the pipe
    crowd = Crowd(processes, cluster.servers)
    everyone = range(len(crowd.settings))
    crowd.start(everyone)
    crowd.await_first_batch(everyone)

    chance, thirds, progress, began = random.Random(0), ([], [], []), [], time.monotonic()
    while (elapsed := time.monotonic() - began) < SECONDS:
        progress.append(steps(cluster))
        play_round(cluster, crowd, chance.sample(everyone, KILLS_PER_ROUND))
        time.sleep(max(began + elapsed + ROUND_SECONDS - time.monotonic(), 0))
        thirds[int(3 * elapsed / SECONDS)].append(measure(cluster))
        print(f"{elapsed:4.0f} s", thirds[int(3 * elapsed / SECONDS)][-1], "steps", progress[-1], flush=True)

    shard.process.terminate()
    assert shard.process.wait(TIMEOUT) == 0, "".join(log[-20:])
    reader.join(TIMEOUT)

    medians = {
        name: [statistics.median(s[name] for s in third) for third in thirds] for name in ALLOWED_GROWTH
    }
    print(f"{len(progress) * KILLS_PER_ROUND} kills; medians by third: {medians}")
    for earlier, later in zip(progress, progress[1:], strict=False):
        assert all(a < b for a, b in zip(earlier, later, strict=True)), "a job stood still for a round"
    assert not {name: m for name, m in medians.items() if m[2] - m[1] > ALLOWED_GROWTH[name]}
