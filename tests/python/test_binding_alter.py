"""Altering a variable's optimizer, and a table's width and storage."""

import dataclasses
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import psclient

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
    for alteration, words in (
        (dict(max_rows=5), "only its optimizer"),
        (dict(reduce="sum"), "come with an optimizer"),
        (dict(optimizer="rowwise_adagrad"), "for tables"),
    ):
        with pytest.raises(psclient.InvalidError, match=words):
            trained.alter(**alteration)
    with pytest.raises(psclient.InvalidError, match="float32 and not int64"):
        client.declare_dense("count", 1, dtype="int64").alter(optimizer="sgd")
    mask = client.declare_dense("mask", 2, values=np.array([1, -np.inf], "f"))
    for alteration, words in (
        ({"optimizer": "sdg"}, "sdg"),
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


def test_a_variable_goes_on_combining_gradients_as_it_did_unless_told(client):
    variable = client.declare_dense("w", 1, optimizer="sgd", reduce="sum", scale=3, on_arrival=True)
    for alteration, expected in (
        (dict(optimizer="adam"), ("sum", 3, True)),
        (dict(optimizer="adam", reduce="sum"), ("sum", 3, True)),
        (dict(optimizer="add"), ("sum", 3, True)),
        (dict(optimizer="adam", reduce="mean"), ("mean", 1, True)),
        (dict(optimizer="add", on_arrival=False), ("sum", 1, False)),
        (dict(optimizer="sgd"), ("mean", 1, False)),
    ):
        variable.alter(**alteration)
        assert (variable.info.reduce, variable.info.scale, variable.info.on_arrival) == expected


def test_the_scale_and_on_arrival_go_back_to_their_defaults_one_at_a_time(client):
    variable = client.declare_dense("w", 1, optimizer="sgd", reduce="sum", scale=3, on_arrival=True)
    variable.alter(optimizer="sgd", scale=1)
    assert (variable.info.reduce, variable.info.scale, variable.info.on_arrival) == ("sum", 1, True)
    variable.alter(optimizer="sgd", on_arrival=False)
    assert (variable.info.reduce, variable.info.scale, variable.info.on_arrival) == ("sum", 1, False)


@pytest.mark.parametrize(
    "spec, words", [({}, "optimizer"), (dict(optimizer="add", on_arrival=True), "another on_arrival")]
)
def test_a_trainer_that_would_mistake_when_its_gradient_counts_has_to_open_again(
    connect, client, spec, words
):
    variable = client.declare_dense("w", 1, **spec)
    connect(observer=True).open("w").alter(optimizer="add", on_arrival=False)
    with pytest.raises(psclient.Error, match=f"{words}.*open it again"):
        variable.send(ONES[:1])
        client.wait()
    client.step()  # which a refused gradient may have spoiled
    client.open("w").send(ONES[:1])
    client.step()
    assert variable.get().result() == 1


def test_a_tune_beside_an_alteration_counts_on_all_shards_or_on_none(connect):
    tuned, altered = (connect(observer=True).declare_dense("w", SIZE, optimizer="sgd(lr=1)") for _ in "ab")
    with ThreadPoolExecutor(1) as pool:
        for number in range(60):
            altering = pool.submit(altered.alter, optimizer=f"sgd(lr={number + 2})")
            for _ in range(number % 6):
                tuned.tune("lr=0.5").result()
            altering.result()
            tuned.assign(ONES * 0)
            tuned.send(ONES)
            assert np.unique(tuned.get().result()).tolist() in ([-0.5], [-number - 2])


def test_a_trainer_completes_an_alteration_that_one_shard_has_lost(processes, connect):
    cluster = processes.cluster(2, "--data-dir=data")
    client = connect(servers=cluster.servers)
    table = client.declare_table("t", 1, optimizer="add", max_rows=4)
    client.checkpoint()
    table.alter(max_rows=1000)
    cluster.shards[1].stop(signal.SIGKILL)
    cluster.shards[1].start()
    assert "completes its last alteration" in cluster.psctl("--job", client._place.job, "ls").stderr
    client.recover()
    table.assign(np.arange(100), ONES[:100])
    client.wait()
    assert [info.rows for info in client.list()] == [100]


def test_adams_first_step_in_a_new_column_is_no_longer_than_in_the_others(client):
    table = client.declare_table("t", 1, optimizer="adam(lr=0.01, beta2=0.99)")
    for _ in range(500):
        table.send([1], ONES[:1])
        client.step()
    table.alter(width=2)
    table = client.open("t")
    for _ in range(30):
        start = table.prefetch([1]).result()
        table.send([1], ONES[:2])
        client.step()
        old, new = (start - table.prefetch([1]).result())[0]
        assert 0 < new < old == pytest.approx(0.01, rel=1e-3)


def test_tuned_settings_and_their_state_outlast_a_change_of_policy(client):
    table = client.declare_table("t", 1, optimizer="sgd(lr=1, momentum=0.5)")
    table.send([1], np.ones(1, "f"))
    client.step()
    table.tune("lr=2, momentum=0")
    table.alter(max_rows=10)
    table.tune("momentum=0.25")
    table.send([1], np.ones(1, "f"))
    client.step()
    assert table.prefetch([1]).result() == -1 - 2 * 1.25


@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
@pytest.mark.parametrize("width", [1, 5, 3000])
def test_new_columns_are_those_of_a_table_that_was_declared_so_wide(connect, client, storage, width):
    spec, ids = dict(init="normal", seed=3, storage=storage), np.arange(-2000, 2000)
    expected = (
        connect(job=f"{client._place.job}.wide").declare_table("t", width, **spec).prefetch(ids).result()
    )
    table = client.declare_table("t", 3, **spec)
    table.assign(ids[::2], rows_of(ids[::2]))
    table.alter(width=width)
    expected[::2, :3] = rows_of(ids[::2])[:, :width]
    for stale in table.inspect, lambda: next(table.scan()), lambda: table.delete([1], detached=True).result():
        with pytest.raises(psclient.ConflictError, match="width 3.*open it again"):
            stale()
    assert np.array_equal(client.declare_table("t", width, **spec).prefetch(ids).result(), expected)


def test_storage_is_rounded_to_the_nearest_even_and_widened_exactly(client):
    table = client.declare_table("t", 3, optimizer="adagrad")
    table.assign([1], np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20], "f"))
    for storage, size in ("bfloat16", 6 + 12), ("float32", 12 + 12):
        table.alter(storage=storage)
        assert table.prefetch([1]).result().tolist() == [[1, 1 + 2**-6, 1 + 2**-7]]
        assert (table.info.storage, table.info.bytes) == (storage, size)


@pytest.mark.parametrize(
    "before, after, width, sums",
    [
        ("adagrad", "rowwise_adagrad", 2, [2 + 5 + 1] * 2),
        ("rowwise_adagrad", "adagrad", 2, [2 + 5 + 1] * 2),
        ("adagrad", "adagrad", 3, [2 + 1 + 1, 2 + 9 + 1, 2 + 1]),
        ("adagrad", "adagrad", 1, [2 + 1 + 1]),
        ("rowwise_adagrad", "rowwise_adagrad", 3, [2 + 5 + 1] * 3),
    ],
)
def test_adagrads_sums_outlast_a_change_of_width_or_of_their_shape(client, before, after, width, sums):
    settings = "(lr=1, initial_accumulator_value=2)"
    table = client.declare_table("t", 2, optimizer=before + settings)
    table.send([1], np.array([1, 3], "f"))
    client.step()
    table.alter(optimizer=after + settings, width=width)
    table = client.open("t")
    start = table.prefetch([1]).result()
    table.send([1], np.ones(width, "f"))
    client.step()
    assert (start - table.prefetch([1]).result())[0] == pytest.approx(1 / np.sqrt(sums), rel=1e-5)


def test_declaring_other_policies_warns_at_the_callers_line(client):
    client.declare_table("t", 1, max_rows=10)
    with pytest.warns(UserWarning, match="keeps max_rows=10.*alter") as caught:
        assert client.declare_table("t", 1, max_rows=1000).info.max_rows == 10
    assert [each.filename for each in caught] == [__file__]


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
    cluster.psctl("alter", "w", "--optimizer=sgd", "--no-optimizer", status=2)


def test_a_full_server_refuses_an_optimizer(processes):
    cluster = processes.cluster(1, "--memory=16M")
    cluster.psctl("declare", "large", "--shape", 2 << 20)
    used = cluster.json("ls")
    assert "budget" in cluster.psctl("alter", "large", "--optimizer=adam", status=1).stderr
    assert cluster.json("ls") == used


def rows_of(ids, width=3):
    """Whole numbers that bfloat16 holds exactly."""
    return ((ids[:, None] + np.arange(width)) % 100).astype("f")


@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
@pytest.mark.filterwarnings("ignore:table 't' has an expiry and no optimizer")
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


@pytest.mark.slow
def test_two_million_rows_get_an_optimizer(client):
    table, ids = client.declare_table("t", 3), np.arange(2_000_000)
    table.assign(ids, rows_of(ids))
    table.alter(optimizer="sgd(lr=1, momentum=0.5)")
    table.send(ids, np.ones((len(ids), 3), "f"))
    client.step()
    table.alter(optimizer="")
    assert table.info.rows == len(ids)
    assert np.array_equal(table.prefetch(ids).result(), rows_of(ids) - 1)
