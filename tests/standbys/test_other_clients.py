"""Unary and Paddle trainers behind a proxy, and followers."""

import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.counters import Counters
from support.following import catch_up, model_of, standing
from support.players import Player, tensor
from support.processes import slow
from support.proxy import Proxy
from support.stock import trainer


def take_over_while(cluster, pool, train, n_trainers, n_takeovers=4):
    """train(rank, goes_on) runs for each rank until goes_on() is false for rank 0. Returns their results."""
    left = [n_takeovers]
    futures = [pool.submit(train, rank, lambda: left[0] > 0) for rank in range(n_trainers)]
    try:
        for takeover in range(n_takeovers):
            [[primary, _]] = cluster.await_sync()
            primary.stop(signal.SIGTERM if takeover == 1 else signal.SIGKILL)
            primary.start()
        cluster.await_sync()
    finally:
        left[0] = 0
    assert cluster.json("status")[0]["pair"]["takeovers"] == n_takeovers
    return [future.result() for future in futures]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as threads:
        yield threads


@pytest.mark.parametrize("mode", ["sync", slow("async")])
def test_unary_trainers_behind_a_proxy_lose_nothing(processes, pairs, stock, pool, mode):
    cluster = pairs()
    cluster.psctl("declare", "w", "--shape", 2, "--optimizer", "sgd(lr=1)", "--reduce", "sum")
    proxy = Proxy(processes, [psd.address for psd in cluster.psds[0]])

    def train(rank, goes_on):
        client = stock(proxy, trainer=trainer(rank, 2, mode=mode))
        for step in range(1, 10**9):
            client.send("w", [-1, -(rank == 0 and not goes_on())], request_id=f"send {rank} {step}")
            client.step(request_id=f"step {rank} {step}")
            count, stops = client.get("w")
            assert count == 2 * step or mode == "async"
            if stops:
                client.complete(request_id=f"complete {rank}")
                return step

    steps = take_over_while(cluster, pool, train, 2)
    assert proxy.n_retries
    assert cluster.json("get", "w")[0] == sum(steps)


@pytest.mark.slow
@pytest.mark.parametrize("era", ["2018", "1.x"])
def test_paddle_trainers_behind_a_proxy_lose_nothing(processes, pairs, pool, era):
    cluster = pairs(1, "--paddle", era, "--paddle-trainers", 2)
    cluster.psctl("declare", "w", "--shape", 2, "--optimizer", "sgd(lr=1)")
    proxy = Proxy(processes, [psd.address for psd in cluster.psds[0]])

    def train(rank, goes_on):
        player = Player(SimpleNamespace(shard=proxy, era=era, n_trainers=2), rank)
        with player.channel:
            if era == "1.x":
                player.fetch_barrier()
            for step in range(1, 10**9):
                player.send("w", tensor([-2 * rank, -(rank == 0 and not goes_on())]))
                player.batch_barrier()
                count, stops = player.get("w")
                player.fetch_barrier()
                assert count == step
                if stops:
                    player.complete()
                    return step

    steps = take_over_while(cluster, pool, train, 2)
    assert proxy.n_retries
    assert [cluster.json("get", "w")[0]] * 2 == steps


@pytest.mark.parametrize("flags", [[], ["--on-arrival"]], ids=["sync", "async"])
def test_a_paddle_run_is_taken_over_before_each_trainer_has_sent(processes, pairs, flags):
    cluster = pairs(1, "--paddle", "2018", "--paddle-trainers", 2)
    cluster.psctl("declare", "w", "--shape", 1, "--optimizer", "sgd(lr=1)", *flags)
    proxy = Proxy(processes, [psd.address for psd in cluster.psds[0]])
    player = Player(SimpleNamespace(shard=proxy, era="2018", n_trainers=2), 0)
    with player.channel:
        player.send("w", tensor([-1]))
        cluster.await_sync()[0][0].kill()
        player.send("w", tensor([-1]))
    assert cluster.json("get", "w") == [2 if flags else 0]
    assert cluster.json("status")[0]["job"]["last_failure"] is None


@pytest.mark.slow
def test_a_follower_follows_takeovers_and_its_readers_notice_nothing(processes, pairs, tmp_path):
    cluster = pairs(2)
    counters, follower = Counters(cluster, 2), processes.followers(cluster)
    counters.run(1)
    for shard in 0, 1, 0:
        primary = cluster.await_sync()[shard][0]
        catch_up(follower)
        counters.begin(20, primary)
        primary.await_exit()
        assert len(set(follower.json("get", "w"))) == 1
        value = counters.value()
        primary.start()
        catch_up(follower)
        assert follower.json("get", "w") == [value] * 300
    assert standing(follower)[0]["trouble"] is None
    assert model_of(follower, tmp_path) == model_of(cluster, tmp_path)
