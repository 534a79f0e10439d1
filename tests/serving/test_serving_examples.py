"""The examples that serve, and the benchmarks of followers in a small size."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest
from support.following import catch_up
from support.processes import HIDES_GRPC, ROOT, TIMEOUT, run
from support.scraping import fetch
from support.waiting import until

REDIS = shutil.which("redis-check-rdb")  # in Debian's redis-tools; under the name redis-server it is that
with_redis = pytest.mark.skipif(not REDIS, reason="redis-tools is not installed")


@pytest.fixture
def movielens():
    return os.path.abspath(
        os.environ.get("MOVIELENS") or pytest.skip("MOVIELENS does not name a ratings.csv")
    )


@pytest.mark.skipif(not HIDES_GRPC, reason="this build has no Python package")
def test_recommendations_follow_the_training_and_outlast_it(processes, tmp_path):
    """Film 1 is liked best in the first years, and film 2 in the later ones, which the file has first."""
    early = [(user, film, 5 if film == 1 else 2, 1000) for user in range(200) for film in range(5)]
    late = [(user, film, 5 if film == 2 else 1, 2000) for user in range(600) for film in range(5)]
    lines = ["userId,movieId,rating,timestamp", *(",".join(map(str, rating)) for rating in late + early)]
    (tmp_path / "ratings.csv").write_text("\n".join(lines))
    shards = processes.cluster(2)
    follower = processes.followers(shards)
    server = processes.start(sys.executable, ROOT / "examples/live_serve.py", 0, PS_SERVERS=follower.servers)
    train = [ROOT / "examples/live_train.py", tmp_path / "ratings.csv", "--seconds=0"]
    assert run(sys.executable, *train, PS_SERVERS=shards.servers).stdout.startswith("40 steps; rmse ")
    address = server.stdout.readline().split()[-1]
    catch_up(follower)
    for shard in shards.shards:
        shard.stop(signal.SIGKILL)
    answer = json.loads(fetch(f"http://{address}/7"))
    assert (answer["step"], answer["films"][0]["film"]) == (40, 2)


def test_int8_rows_move_the_error_on_movielens_by_less_than_two_thousandths(processes, stock, movielens):
    shards = processes.cluster(1)
    printed = run("movielens", movielens, PS_SERVERS=shards.servers).stdout
    users, films, stars = np.loadtxt(movielens, delimiter=",", skiprows=1, usecols=(0, 1, 2), unpack=True)
    held_out = np.arange(len(stars)) % 10 == 9

    def error_from(cluster):
        client = stock(cluster.shards[0])
        user, film = (
            np.reshape(client.prefetch(name, ids[held_out].astype(int).tolist()), (held_out.sum(), -1))
            for name, ids in (("users", users), ("films", films))
        )
        predicted = stars[~held_out].mean() + user[:, -1] + film[:, -1] + (user * film)[:, :-1].sum(1)
        return np.sqrt(np.mean((predicted - stars[held_out]) ** 2))

    follower = processes.followers(shards, "--follow-storage=int8")
    catch_up(follower)
    exact, narrow = error_from(shards), error_from(follower)
    print(f"float32 {exact:.6f}, int8 {narrow:.6f}")
    assert exact == pytest.approx(float(printed.split()[-1]), abs=1e-4)
    assert 0 < abs(narrow - exact) < 0.002


@pytest.fixture
def redis(tmp_path):
    """Its port, and a function that runs a command."""

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, executable=REDIS, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout)
            cli = ["redis-cli", "-p", str(port), "--raw"]
            yield port, lambda *words: subprocess.check_output([*cli, *words], timeout=TIMEOUT)[:-1]
        finally:
            server.kill()


@with_redis
def test_redis_gets_rows_removals_and_a_table_that_was_restored(processes, redis):
    port, ask = redis
    shards = processes.cluster(2, "--data-dir=data")
    shards.psctl("declare", "my table", "--width=2")
    shards.psctl("declare", "w", "--shape=2")
    shards.psctl("assign", "my table", "--ids=-1,2", [1, 2, 3, 4])
    shards.psctl("checkpoint", "first")
    ask("HSET", "psd:dropped long ago", "1", "row")
    feed = processes.start("redis-feed", "127.0.0.1", port, PS_SERVERS=shards.servers)

    def ids():
        return sorted(map(int, ask("HKEYS", "psd:my table").split()))

    until(lambda: ids() == [-1, 2])
    assert ask("HGET", "psd:my table", "-1") == struct.pack("<2f", 1, 2)
    shards.psctl("delete", "my table", "--ids=2")
    shards.psctl("assign", "my table", "--ids=3", [5, 6])
    until(lambda: ids() == [-1, 3])
    shards.psctl("restore", "first")
    until(lambda: ids() == [-1, 2])
    assert (ask("GET", "psd"), ask("KEYS", "psd:*")) == (b"0", b"psd:my table")
    feed.kill()
    assert feed.stdout.read().count("my table starts over") == 2


@pytest.mark.slow
def test_the_suite_of_followers_runs_in_a_small_size():
    figures = json.loads(run("psbench", "following", "--json", "--shrink=50").stdout)
    assert {name.split()[0] for name in figures} == {"freshness", "cost", "changes", "readers"}
    assert all(figure > 0 for figure in figures.values())


@with_redis
@pytest.mark.slow
def test_the_comparison_with_redis_runs_in_a_small_size():
    assert len(re.findall(r"speedup|ratio", run("bench-redis", REDIS, 50).stdout)) == 6
