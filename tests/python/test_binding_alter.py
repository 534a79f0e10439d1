"""Giving a dense variable or a table an optimizer, and taking it away."""

import dataclasses
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.frames import Op, Stream
from support.stock import control

import psclient

OP_ALTER = 39
SIZE = 5 * 65536 + 3  # blocks on every shard
VALUES, ONES = np.arange(SIZE, dtype="f"), np.ones(SIZE, "f")


def test_a_variable_keeps_its_values_and_trains_with_a_fresh_state(pair):
    mine, theirs = (client.declare_dense("w", SIZE, values=VALUES) for client in pair)
    for n_rounds in (1, 2):
        mine.alter(optimizer="sgd(lr=1, momentum=0.5)", reduce="sum")
        assert np.array_equal(theirs.get().result(), VALUES - 5 * (n_rounds - 1))
        pair[1].open("w")
        for _ in range(2):
            for variable in mine, theirs:
                variable.send(ONES)
                variable.client.step()
            mine.alter(optimizer="sgd(momentum=0.5, lr=1)", reduce="sum")  # it has that, and keeps its state
        assert np.array_equal(mine.get().result(), VALUES - 5 * n_rounds)  # 2, and then 2 + 1
        theirs.get().result()
        theirs.alter(optimizer="")
        assert theirs.info.optimizer == "" and theirs.info.bytes == VALUES.nbytes
    with pytest.raises(psclient.InvalidError, match="no optimizer"):
        mine.send(ONES).result()


def test_what_cannot_be_altered_is_refused_and_stays(client):
    trained = client.declare_dense("trained", 2, optimizer="adam")
    for other in dict(optimizer="sgd"), dict(optimizer="adam(lr=1)"), dict(optimizer="adam", reduce="sum"):
        with pytest.raises(psclient.ConflictError, match="take it away first"):
            trained.alter(**other)
    with pytest.raises(psclient.InvalidError, match="float32 and not int64"):
        client.declare_dense("count", 1, dtype="int64").alter(optimizer="sgd")
    mask = client.declare_dense("mask", 2, values=np.array([1, -np.inf], "f"))
    for alteration, words in (
        ({"optimizer": "sdg"}, "sdg"),
        ({}, "nothing"),
        ({"optimizer": "sgd"}, "infinite"),
    ):
        with pytest.raises(psclient.Error, match=words):
            mask.alter(**alteration)
    assert mask.get().result().tolist() == [1, -np.inf]
    assert [info.optimizer[:4] for info in client.list()] == ["", "", "adam"]


@pytest.mark.parametrize("block", range(5))
def test_one_shards_refusal_changes_no_shard(client, block):
    values = np.zeros(SIZE, "f")
    values[block * 65536] = np.inf
    variable = client.declare_dense("w", SIZE, values=values)
    with pytest.raises(psclient.NotFiniteError):
        variable.alter(optimizer="adam")
    assert client.list()[0].bytes == values.nbytes  # no shard holds a state


def test_the_callers_last_step_is_applied_first(client):
    variable = client.declare_dense("w", SIZE)
    for number in range(1, 21):
        variable.alter(optimizer="add")
        variable.send(ONES)
        client.step()
        variable.alter(optimizer="")
        assert np.array_equal(variable.get().result(), ONES * number)


def test_a_stock_clients_blocks_all_arrive_meanwhile(processes, stock, connect):
    shard = processes.shard()
    variable = connect(servers=shard.address, job="default", observer=True).declare_dense("w", SIZE)
    client = stock(shard)
    for number in range(20):
        writing = client.start("Send", name="w", values=(ONES * number).tobytes(), assign=True)
        while not writing.done():
            variable.alter(optimizer="adam")
            variable.alter(optimizer="")
        writing.result()
        assert np.array_equal(variable.get().result(), ONES * number)


def test_a_checkpoint_from_half_way_through_moves_to_other_shards(processes, stock, connect, tmp_path):
    cluster = processes.cluster(2, "--data-dir=data")
    connect(servers=cluster.servers, job="default", observer=True).declare_dense("w", SIZE, values=VALUES)
    stream = Stream(stock(cluster.shards[1]))
    stream.hello(1, shard=1, shards=2)
    stream.do(Op.ATTACH, control.Attach())
    stream.do(Op.OPEN, control.Open(name="w"))
    stream.do(OP_ALTER, control.Alter(optimizer="adam", scale=1))
    stream.finish()
    cluster.psctl("checkpoint")
    (other := processes.cluster(3)).psctl("restore", "--from", tmp_path / "data")
    assert other.json("get", "w") == VALUES.tolist()


def test_no_write_of_another_client_is_lost_meanwhile(connect):
    mine, theirs = (connect(observer=True, lanes=2).declare_dense("w", SIZE) for _ in "ab")

    def write_and_read():
        for number in range(100):
            theirs.assign(ONES * number)
            assert np.array_equal(theirs.get().result(), ONES * number)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_and_read)
        while not writing.done():
            mine.alter(optimizer="adam")
            mine.alter(optimizer="")
        writing.result()


def test_psctl_alters_between_incremental_checkpoints(processes):
    cluster = processes.cluster(2, "--data-dir=data")
    cluster.psctl("declare", "w", "--shape=2", "--init=constant(val=5)")
    cluster.psctl("checkpoint")
    cluster.psctl("alter", "w", "--optimizer=sgd(lr=1, momentum=0.5)")
    cluster.psctl("send", "w", "[1, 2]")
    assert cluster.json("checkpoint")["incremental"]
    for shard in cluster.shards:
        shard.stop(signal.SIGKILL)
        shard.start()
    cluster.psctl("send", "w", "[1, 2]")
    cluster.psctl("alter", "w", "--no-optimizer")
    assert cluster.json("get", "w") == [2.5, 0]
    assert "no optimizer" in cluster.psctl("send", "w", "[1, 2]", status=1).stderr
    cluster.psctl("alter", "w", status=2)


def test_a_full_server_and_the_config_file_refuse_an_optimizer(processes, tmp_path):
    (tmp_path / "psd.conf").write_text("[variable fixed]\nshape = 1\n")
    cluster = processes.cluster(1, "--memory=16M", "--config=psd.conf")
    cluster.psctl("declare", "large", "--shape", 2 << 20)
    used = cluster.json("ls")
    assert "budget" in cluster.psctl("alter", "large", "--optimizer=adam", status=1).stderr
    assert "config file" in cluster.psctl("alter", "fixed", "--optimizer=adam", status=1).stderr
    assert cluster.json("ls") == used


def rows_of(ids, width=3):
    """Whole numbers that bfloat16 holds exactly."""
    return ((ids[:, None] + np.arange(width)) % 100).astype("f")


@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
def test_a_table_keeps_every_bit_and_its_definition(client, storage):
    policies = dict(admit_after=3, admit_memory=1 << 16, expire_steps=9, max_rows=10**6)
    table = client.declare_table("t", 3, init="normal(std=1)", seed=7, storage=storage, **policies)
    ids = np.arange(-15000, 15000) * 2**40
    bits = np.random.default_rng(0).integers(0, 2**32, (len(ids), 3), np.uint32)
    bits &= 0xBFFFFFFF if storage == "float32" else 0xBFFF0000  # finite, and some are subnormal
    table.assign(ids, bits.view("f")).result()
    initial, plain = table.prefetch([1, 2]).result(), client.list()[0]
    for optimizer in "adam(amsgrad=1)", "", "rowwise_adagrad", "":
        table.alter(optimizer=optimizer)
        assert np.array_equal(table.prefetch(ids).result().view(np.uint32), bits)
        assert np.array_equal(table.prefetch([1, 2]).result(), initial)
        assert table.info.optimizer[:4] == optimizer[:4]
        assert dataclasses.replace(table.info, optimizer="", bytes=plain.bytes) == plain
    assert table.info == plain


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
def test_two_trainers_thaw_a_table_at_once_and_train_with_a_fresh_state(connect, mode, storage):
    pair = [connect(rank=rank, trainers=2, mode=mode) for rank in (0, 1)]
    tables = [client.declare_table("t", 3, storage=storage) for client in pair]
    ids = np.arange(1000)
    tables[0].assign(ids, rows_of(ids)).result()
    drop = 5 if mode == "sync" else 10  # 2 + 3, or 1 + 2 + 3 + 4
    optimizer = f"sgd(lr=1, momentum={0.5 if mode == 'sync' else 1})"
    for n_rounds in (1, 2):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda table: table.alter(optimizer=optimizer, reduce="sum"), tables))
        for _ in range(2):
            for table in tables:
                table.send(ids, np.ones((1000, 3), "f")).result()
                table.client.step()
        for client in pair:
            client.wait()
        for table in tables:
            assert np.array_equal(table.prefetch(ids).result(), rows_of(ids) - drop * n_rounds)
        with pytest.raises(psclient.ConflictError, match="take it away first"):
            tables[0].alter(optimizer="adam")
        tables[1].alter(optimizer="")
    with pytest.raises(psclient.InvalidError, match="no optimizer"):
        tables[0].send([1], np.ones(3, "f")).result()


def test_a_trainer_declares_a_table_again_that_another_has_thawed(pair):
    mine, theirs = (client.declare_table("t", 1) for client in pair)
    mine.alter(optimizer="sgd(lr=1)")
    pair[1].declare_table("t", 1, optimizer="sgd(lr=1)")
    for table, gradient in (mine, 2), (theirs, 4):
        table.send([5], np.full(1, gradient, "f"))
        table.client.step()
    assert theirs.prefetch([5]).result().tolist() == [[-3]]


def test_a_scan_gives_each_row_once_though_the_table_is_altered_between_its_pages(connect):
    width, ids = 300, np.arange(70000)  # so many that the size of a row decides how rows are laid out
    mine, theirs = (connect(observer=True).declare_table("t", width, optimizer="adam") for _ in "ab")
    mine.assign(ids, rows_of(ids, width))
    mine.delete(ids[ids % 3 == 0]).result()
    seen = []
    for number, (page, rows) in enumerate(theirs.scan()):
        assert np.array_equal(rows, rows_of(page, width))
        seen.extend(page.tolist())
        if number % 80 == 79:
            mine.alter(optimizer="" if mine.info.optimizer else "adam")
    assert sorted(seen) == ids[ids % 3 > 0].tolist()


def test_two_million_rows_get_an_optimizer(client):
    table, ids = client.declare_table("t", 3), np.arange(2_000_000)
    table.assign(ids, rows_of(ids))
    table.alter(optimizer="sgd(lr=1, momentum=0.5)")
    table.send(ids, np.ones((len(ids), 3), "f"))
    client.step()
    table.alter(optimizer="")
    assert table.info.rows == len(ids)
    assert np.array_equal(table.prefetch(ids).result(), rows_of(ids) - 1)
