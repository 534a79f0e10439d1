"""A table with a cache gives the bits of one in memory."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from spilled import SPILLING, contents
from support.processes import ROOT, TIMEOUT, slow
from support.scraping import Page
from support.waiting import until

SPECS = [
    dict(optimizer="adagrad(lr=0.1)", init="normal"),
    dict(optimizer="adam(lr=0.1)", init="uniform", admit_after=2, expire_steps=6),
    dict(optimizer="rowwise_adagrad(lr=0.1)", storage="bfloat16", expire_steps=15),
    dict(optimizer="sgd(lr=0.1,momentum=0.9)", admit_after=3, on_arrival=True),
]
N_IDS, WIDTH = 20_000, 24


def settle(table):
    """A scan does not wait for calls or steps."""
    table.prefetch(range(1000))
    table.client.wait()
    return table


def act(dice, tables):
    """Does one thing to both tables, which are in two jobs, since a name enters the random numbers."""
    ids = (dice.random(dice.choice([1, 50, 3000])) ** dice.choice([1, 4]) * N_IDS).astype(np.int64) * 7919 - 5
    values = dice.standard_normal((len(ids), WIDTH), np.float32)
    action = dice.choice(
        ["send", "step", "assign", "delete", "read", "expect", "scan"],
        p=[0.35, 0.2, 0.1, 0.05, 0.2, 0.07, 0.03],
    )
    if action == "step":
        for table in tables:
            table.client.step()
    elif action == "scan":
        assert contents(settle(tables[0])) == contents(settle(tables[1]), dice.choice([100, 4096]))
    elif action == "read":
        found = np.zeros((2, len(ids)), bool)
        reads = [table.prefetch(ids, found=found[i]) for i, table in enumerate(tables)]
        assert reads[0].result().tobytes() == reads[1].result().tobytes()
        assert np.array_equal(*found)
    else:
        for table in tables:
            getattr(table, action)(ids, *[values] * (action in ("send", "assign")))


@pytest.mark.parametrize("seed", [*range(len(SPECS)), *map(slow, range(len(SPECS), 100))])
def test_any_calls_give_the_same_answers_and_rows(processes, connect, seed):
    dice, spec = np.random.default_rng(seed), SPECS[seed % len(SPECS)]
    cluster = processes.cluster(1 + seed // 4 % 2, *SPILLING)
    options = dict(rank=0, trainers=1, mode="async" if seed % 3 == 2 else "sync")
    tables = [
        connect(cluster, job=job, **options).declare_table("t", WIDTH, cache_bytes=cache, **spec)
        for job, cache in (("plain", 0), ("cached", int(dice.choice([1024, 30_000, 300_000]))))
    ]
    for table in tables:
        table.assign(np.arange(N_IDS) * 7919 - 5, np.ones((N_IDS, WIDTH), np.float32))
    for _ in range(200):
        act(dice, tables)
    for table in tables:
        table.client.step()
    assert contents(settle(tables[0])) == contents(settle(tables[1]))
    assert Page(cluster.shards[0])("psd_table_spill_reads_total") > 1000

    def counts():
        return {(info.rows, info.bytes, info.unadmitted) for table in tables for info in table.client.list()}

    until(lambda: len(counts()) == 1)  # expired rows are freed in the background


@pytest.mark.slow
def test_the_gradients_of_several_trainers_are_merged_alike(processes, connect):
    models = []
    for cache in 0, 20_000:
        cluster, dice = processes.cluster(2, *SPILLING), np.random.default_rng(1)
        with ThreadPoolExecutor() as pool:
            clients = list(pool.map(lambda rank: connect(cluster, rank=rank, trainers=3), range(3)))  # noqa: B023
        tables = [
            each.declare_table("t", 64, optimizer="adam(lr=0.1)", cache_bytes=cache) for each in clients
        ]
        for _ in range(10):
            for client, table in zip(clients, tables, strict=True):
                table.send(dice.integers(0, 30_000, 5000), dice.standard_normal((5000, 64), np.float32))
                client.step()
            for client in clients:
                client.wait()
        models.append(contents(settle(tables[0])))
    assert models[0] == models[1]


@pytest.mark.parametrize("width, page", [(1, 1), (3, 2), (65536, 4096)])
def test_a_scan_gives_each_row_once_at_the_extremes_of_width_and_page(processes, connect, width, page):
    client = connect(processes.cluster(1, *SPILLING))
    ids = np.arange(2000 if width < 100 else 20)
    rows = np.random.default_rng(1).standard_normal((len(ids), width), np.float32)
    table = client.declare_table("t", width, optimizer="adam(amsgrad=true)", cache_bytes=1024)
    table.assign(ids, rows).result()
    assert contents(table, page) == (ids.tobytes(), rows.tobytes())
    assert np.array_equal(table.prefetch(ids).result(), rows)


def train(processes, cluster, command):
    variables = dict(PS_SERVERS=cluster.servers, PS_TRAINERS=2)
    trainers = [processes.start(*command, PS_RANK=rank, **variables) for rank in range(2)]
    outputs = [trainer.communicate(timeout=3 * TIMEOUT) for trainer in trainers]
    assert [trainer.returncode for trainer in trainers] == [0, 0], outputs
    return outputs[0][0].splitlines()[-1]


@pytest.mark.parametrize(
    "command", [slow(["movielens"]), slow([sys.executable, ROOT / "examples/torch_dlrm.py"])]
)
def test_the_examples_end_with_the_same_bits_with_a_twentieth_of_their_rows_in_memory(
    processes, connect, command
):
    if not os.environ.get("MOVIELENS"):
        pytest.skip("MOVIELENS does not name a ratings.csv")
    command = [*command, Path(os.environ["MOVIELENS"]).resolve()]
    plain, cached = processes.cluster(1), processes.cluster(1, *SPILLING)
    printed = train(processes, plain, command)
    observers = connect(plain), connect(cached)
    tables = [info for info in observers[0].list() if info.width]
    for info in tables:  # the examples find them
        spec = {key: getattr(info, key) for key in ("init", "optimizer", "seed", "reduce")}
        observers[1].declare_table(info.name, info.width, cache_bytes=info.bytes // 20, **spec)
    assert train(processes, cached, command) == printed
    for info in observers[0].list():
        first, second = (observer.open(info.name) for observer in observers)
        if info.width:
            assert contents(first) == contents(second)
        else:
            assert first.get().result().tobytes() == second.get().result().tobytes()
    page, largest = Page(cached.shards[0]), max(tables, key=lambda info: info.rows)
    assert page("psd_table_cold_rows", variable=largest.name) > 0.9 * largest.rows
    assert page("psd_table_spill_reads_total", variable=largest.name) > largest.rows
