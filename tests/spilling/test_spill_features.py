"""Every other feature, on a table with a cache, and mostly while its rows are moving."""

import signal

import numpy as np
import pytest
from row_counting import N_COUNTED, Counting, trainer_of
from safetensors.numpy import load_file
from spilled import CACHE, N_ROWS, SPILLING, contents, model_memory, spill_files
from support.filling import WIDTH, check_whole, fill, rows_of
from support.processes import HIDES_GRPC
from support.scraping import Page
from support.stock import pb
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient


@pytest.mark.slow
def test_checkpoints_during_training_each_have_one_step_and_a_crash_goes_back_to_the_last(processes, connect):
    cluster = processes.cluster(2, *SPILLING, "--data-dir=data", "--keep=10", "--full-every=3")
    counting, saved = Counting(trainer_of(connect, cluster)), []
    with counting.running() as await_steps:
        for _ in range(5):
            await_steps()
            saved.append(cluster.json("checkpoint"))
    for shard in cluster.shards:
        shard.stop(signal.SIGKILL)
    assert not list((processes.directory / "spill").iterdir())
    for shard in cluster.shards:
        shard.start()
    counting.check(connect(cluster).open("t"), saved[-1]["step"])
    for checkpoint in saved[:-1]:
        cluster.psctl("restore", checkpoint["id"])
        counting.check(connect(cluster).open("t"), checkpoint["step"])


@pytest.mark.slow
def test_exports_and_backups_have_all_rows_and_a_restored_table_has_its_cache(processes, connect, tmp_path):
    cluster, other = processes.cluster(2, *SPILLING, "--data-dir=data"), processes.cluster(3, *SPILLING)
    fill(connect(cluster), N_ROWS, cache_bytes=CACHE, optimizer="adam")
    cluster.psctl("export", tmp_path / "model.safetensors")
    tensors = load_file(tmp_path / "model.safetensors")
    assert np.array_equal(np.sort(tensors["rows.ids"]), np.arange(N_ROWS))
    assert np.array_equal(tensors["rows.values"], rows_of(tensors["rows.ids"]))
    cluster.psctl("checkpoint")
    cluster.psctl("backup", tmp_path / "backup")
    plain = processes.cluster(1)
    kept = fill(connect(plain), 10, "kept")
    assert "nothing is restored" in plain.psctl("restore", "--from", tmp_path / "backup", status=1).stderr
    check_whole(kept, 10)
    other.psctl("restore", "--from", tmp_path / "backup")
    table = connect(other).open("rows")
    assert table.info.cache_bytes == CACHE
    check_whole(table, N_ROWS)


@pytest.mark.slow
def test_an_erasure_leaves_nothing_of_its_rows_in_the_spill_files_of_a_pair(shards, connect):
    cluster = shards(1, *SPILLING, paired=True, disks=True)
    table, erased = fill(connect(cluster), N_ROWS, cache_bytes=CACHE), [7, 4321, 55_555]
    for _ in range(2):  # this leaves dead records of each row
        table.assign(ids := [*erased, *range(0, N_ROWS, 3)], rows_of(ids)).result()

    def stored(psd):
        [path] = spill_files(psd)
        return [id for id in erased if rows_of([id]).tobytes() in path.read_bytes()]

    assert all(map(stored, cluster.psds[0]))
    table.erase(erased)
    assert not stored(cluster.primary(0))
    until(lambda: not any(map(stored, cluster.psds[0])))
    left = np.delete(np.arange(N_ROWS), erased)
    assert contents(table) == (left.tobytes(), rows_of(left).tobytes())


@pytest.mark.slow
@pytest.mark.parametrize("n_kills", [3, 40])
def test_a_standby_is_seeded_and_takes_over_with_nothing_lost(shards, connect, n_kills):
    cluster = shards(1, *SPILLING, paired=True)
    counting = Counting(trainer_of(connect, cluster))
    with counting.running() as await_steps:
        for _ in range(n_kills):
            cluster.await_standbys()
            await_steps()
            killed = cluster.primary(0)
            killed.kill()
            await_steps()
            killed.start()
    counting.check(counting.table)


@pytest.mark.slow
def test_a_standby_follows_alterations_of_the_cache(shards, connect):
    cluster = shards(1, *SPILLING, paired=True)
    counting = Counting(trainer_of(connect, cluster), cache_bytes=0)
    [standby] = set(cluster.psds[0]) - {cluster.primary(0)}
    with counting.running() as await_steps:
        for size in 40 << 20, 200_000:
            cluster.psctl("alter", "t", f"--cache={size}")
            await_steps()
            until(lambda size=size: size < model_memory(standby) < size + (5 << 20))
        cluster.psctl("switchover")
        await_steps()
    counting.check(counting.table)


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
def test_shards_are_added_and_removed(shards, connect, paired):
    cluster = shards(2, *SPILLING, paired=paired)
    counting = Counting(trainer_of(connect, cluster))
    with counting.running() as await_steps:
        for n_shards in 3, 5, 1:
            cluster.reshard(n_shards)
            await_steps()
            assert connect(cluster).open("t").info.rows == N_COUNTED
    counting.check(counting.table)


@pytest.mark.parametrize("flags", [(), ("--spill-dir=spill", "--spill-limit=8M")])
@pytest.mark.slow
def test_a_move_to_a_shard_without_room_for_cold_rows_is_refused(processes, connect, flags):
    cluster = processes.cluster(1, *SPILLING)
    fill(connect(cluster), 3 * N_ROWS, cache_bytes=CACHE)
    added = processes.shard("--shard=1/2", *flags)
    stderr = cluster.psctl("reshard", "--to", f"{cluster.servers},{added.address}", status=1).stderr
    assert "it does not fit: shard 1" in stderr and "--spill-dir" in stderr


@pytest.mark.slow
def test_a_cache_is_given_resized_and_taken_away_during_training(processes, connect):
    cluster = processes.cluster(1, *SPILLING, "--data-dir=data")
    counting, psd = Counting(trainer_of(connect, cluster), cache_bytes=0), cluster.shards[0]
    with counting.running() as await_steps:
        for size in 100_000, 30 << 20, 300_000, 0, 200_000:
            cluster.psctl("alter", "t", f"--cache={size}")
            await_steps()
            assert model_memory(psd) < (size or 4 << 20) + (3 << 20)
            saved = cluster.json("checkpoint")
    counting.check(counting.table)
    cluster.psctl("restore", saved["id"])
    counting.check(connect(cluster).open("t"), saved["step"])


@pytest.mark.slow
def test_a_full_server_gives_its_table_a_cache_and_takes_rows_again(processes, connect):
    client = connect(processes.cluster(1, *SPILLING, "--memory=32M"))
    table, n_rows = client.declare_table("rows", WIDTH), 0
    with pytest.raises(psclient.Error, match="no room for"):
        while True:
            table.assign(ids := np.arange(n_rows, n_rows + 4000), rows_of(ids), detached=True).result()
            n_rows += 4000
    table.alter(cache_bytes=8 << 20)
    table.assign(ids := np.arange(n_rows, n_rows + N_ROWS), rows_of(ids)).result()
    assert client.list()[0].rows == n_rows + N_ROWS
    assert np.array_equal(table.prefetch(ids := np.arange(0, n_rows + N_ROWS, 97)).result(), rows_of(ids))


@pytest.mark.slow
def test_other_alterations_give_what_they_give_in_memory(processes, connect):
    cluster, models = processes.cluster(1, *SPILLING), []
    for job, cache in ("plain", 0), ("cached", 100_000):
        client, dice = trainer_of(connect, cluster, job=job), np.random.default_rng(1)
        table = client.declare_table("t", 8, optimizer="adagrad(lr=0.1)", init="normal", cache_bytes=cache)
        for change in (
            dict(width=20),
            dict(optimizer="adam(lr=0.1)"),
            dict(expire_steps=4),
            dict(expire_steps=50, storage="bfloat16"),
            dict(optimizer="rowwise_adagrad(lr=0.1)", width=5, cache_bytes=0),
        ):
            for step in range(3):
                table.send(
                    dice.integers(0, 30_000, 10_000), dice.standard_normal((10_000, table.width), np.float32)
                )
                if step == 2:  # while that gradient waits
                    client.wait()
                    table.alter(**change)
                    table = client.open("t")
                client.step().result()
        models.append(contents(table))
    assert models[0] == models[1]


@pytest.mark.slow
def test_a_scan_gives_each_row_once_while_rows_move_and_is_told_when_its_order_is_gone(processes, connect):
    cluster = processes.cluster(1, *SPILLING)
    counting = Counting(trainer_of(connect, cluster))
    table = connect(cluster).open("t")
    with counting.running() as await_steps:
        for _ in range(3):
            await_steps()
            assert contents(table, 300)[0] == np.arange(N_COUNTED).tobytes()
    for size in 0, CACHE:
        next(pages := table.scan(100))
        table.alter(cache_bytes=size)
        with pytest.raises(psclient.Error, match="another order; begin again"):
            list(pages)


def test_a_unary_read_of_many_tables_reads_each_once_though_none_fits_its_cache(processes, connect, stock):
    cluster, names, ids = processes.cluster(1, *SPILLING), [f"t{i}" for i in range(12)], range(0, 20_000, 5)
    client = connect(cluster)
    for name in names:
        fill(client, 20_000, name, cache_bytes=16 << 10)
    reply = stock(cluster.shards[0]).call(
        "PrefetchMany", tables=[pb.TableIds(name=n, ids=ids) for n in names]
    )
    assert [table.values for table in reply.tables] == [rows_of(ids).tobytes()] * len(names)
    page = Page(cluster.shards[0])
    assert all(page.by("variable", "psd_table_cache_misses_total").values())
    assert page.by("variable", "psd_table_read_rows_total") == dict.fromkeys(names, len(ids))
