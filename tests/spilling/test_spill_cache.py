"""What a cache keeps, what it reads, and the memory and the space that it takes."""

import numpy as np
import pytest
from spilled import CACHE, N_ROWS, SPILLING, await_spilled, model_memory, space_of
from support.filling import WIDTH, check_whole, fill, rows_of
from support.processes import BUILD, HIDES_GRPC, run
from support.scraping import Page
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient


@pytest.fixture
def cluster(processes):
    return processes.cluster(1, *SPILLING, "--data-dir=data")


@pytest.fixture
def table(cluster, connect):
    table = fill(connect(cluster), N_ROWS, cache_bytes=CACHE, optimizer="sgd(lr=1)")
    await_spilled(cluster.shards[0], N_ROWS - 2500)
    return table


def counted(cluster, what):
    return Page(cluster.shards[0])(f"psd_table_{what}_total")


def test_ids_without_a_row_cost_no_read(cluster, table):
    before = counted(cluster, "spill_reads")
    table.prefetch(np.arange(N_ROWS, 2 * N_ROWS)).result()
    assert counted(cluster, "spill_reads") - before < 3  # one in 40 million shares a row's tag


def test_expected_rows_are_hits(cluster, table):
    ids, before = np.arange(500), counted(cluster, "spill_reads")
    table.expect(ids)
    until(lambda: counted(cluster, "spill_reads") >= before + 500)
    until(lambda: (table.expect(ids), counted(cluster, "spill_reads"))[1] == before + 500)
    assert np.array_equal(table.prefetch(ids).result(), rows_of(ids))
    assert counted(cluster, "cache_hits") + counted(cluster, "cache_misses") == 500
    table.prefetch(np.arange(1000, 1300)).result()
    assert counted(cluster, "cache_misses") >= 300


def test_expecting_takes_any_table_and_finds_a_cache_that_comes_later(cluster, connect):
    client = connect(cluster)
    table = fill(client, N_ROWS)
    table.expect([])
    table.expect([1, 1, 2])
    cluster.psctl("alter", "rows", f"--cache={CACHE}")
    until(lambda: (table.expect(range(500)), counted(cluster, "spill_reads"))[1] >= 500)
    client.wait()


def test_scans_cuts_and_single_reads_leave_the_rows_that_are_used_in_the_cache(processes, cluster, table):
    hot = np.arange(1000)
    for _ in range(8):
        table.prefetch(hot).result()
    for _ in table.scan():
        pass
    assert table.inspect().rows == N_ROWS
    cluster.psctl("checkpoint")
    for first in range(10_000, 13_000, 100):
        table.prefetch(range(first, first + 100)).result()
    before = counted(cluster, "cache_misses")
    table.prefetch(hot).result()
    assert counted(cluster, "cache_misses") == before


@pytest.mark.slow
def test_under_endless_updates_the_space_levels_off(cluster, connect):
    psd, client, dice = cluster.shards[0], connect(cluster), np.random.default_rng(1)
    n_rows, width = 30_000, 128
    table = client.declare_table("t", width, optimizer="sgd(lr=1)", cache_bytes=n_rows * width * 4 // 10)
    counts, largest = np.zeros(n_rows, np.float32), 0
    for ids in [np.arange(n_rows), *dice.integers(0, n_rows, (60, 3000))]:
        table.send(ids, np.full((len(ids), width), -1, np.float32)).result()
        np.add.at(counts, ids, 1)
        largest = max(largest, space_of(psd))
    assert counted(cluster, "spilled_bytes") > 5 * n_rows * width * 4
    assert counted(cluster, "spill_written_bytes") > 1.1 * counted(
        cluster, "spilled_bytes"
    )  # it has compacted
    assert n_rows * width * 4 < largest < 2.5 * n_rows * width * 4
    assert np.array_equal(table.prefetch(range(n_rows)).result(), np.repeat(counts[:, None], width, 1))

    table.delete(range(n_rows)).result()
    until(lambda: space_of(psd) < 3 << 20)
    cluster.psctl("drop", "t")
    until(
        lambda: Page(psd)("psd_spill_used_bytes") == Page(psd)("psd_spill_needed_bytes") == space_of(psd) == 0
    )


@pytest.mark.slow
def test_a_table_many_times_the_budget_is_filled_saved_and_loaded(processes, connect):
    cluster = processes.cluster(1, *SPILLING, "--memory=16M", "--data-dir=data")
    n_rows, width = 200_000, 128  # 100 MB
    table = connect(cluster).declare_table("t", width, cache_bytes=2 << 20)
    for ids in np.arange(n_rows).reshape(-1, 10_000):
        table.assign(ids, np.repeat(ids[:, None], width, 1).astype(np.float32)).result()
    cluster.shards[0].stop()
    cluster.shards[0].start()
    table, ids = connect(cluster).open("t"), np.arange(0, n_rows, 37)
    assert (table.info.rows, table.info.cache_bytes) == (n_rows, 2 << 20)
    assert np.array_equal(table.prefetch(ids).result()[:, -1], ids)
    assert Page(cluster.shards[0])("psd_memory_used_bytes") < 10 << 20


@pytest.mark.slow
def test_the_row_limit_evicts_the_least_recently_written_also_from_disk(cluster, connect):
    client = connect(cluster)
    table = client.declare_table("rows", WIDTH, max_rows=50_000, cache_bytes=CACHE)
    for ids in np.arange(N_ROWS).reshape(-1, 1000):
        table.assign(ids, rows_of(ids)).result()
        table.assign(range(100), rows_of(range(100))).result()
    until(lambda: client.list()[0].rows == 50_000)
    found = np.zeros(N_ROWS, bool)
    table.prefetch(range(N_ROWS), found=found).result()
    assert found.sum() == 50_000 and found[:100].all() and found[-40_000:].all()


@pytest.mark.slow
def test_cold_rows_that_expire_give_their_space_back(cluster, connect):
    client = connect(cluster, rank=0, trainers=1)
    fill(client, 4 * N_ROWS, cache_bytes=CACHE, expire_steps=2, optimizer="sgd")
    assert space_of(cluster.shards[0]) > 12 << 20
    for _ in range(3):
        client.step().result()
    until(lambda: client.list()[0].rows == 0 and space_of(cluster.shards[0]) < 3 << 20)
    assert client.list()[0].expired == 4 * N_ROWS


def test_a_cache_comes_from_psctl_and_from_the_config_file(processes, tmp_path):
    (tmp_path / "psd.conf").write_text(
        "[psd]\nspill-dir=spill\nspill-limit=1G\n[variable a]\nwidth=2\ncache=1M\n"
    )
    (tmp_path / "bad.conf").write_text("[psd]\n[variable a]\nwidth=2\ncache=1M\n")
    assert (
        "needs --spill-dir"
        in run("psd", "--check-config", "--config", tmp_path / "bad.conf", status=2).stderr
    )
    cluster = processes.cluster(1, "--config=psd.conf")
    cluster.psctl("declare", "b", "--width=2", "--cache=2M")
    assert [table["cache_bytes"] for table in cluster.json("ls")] == [1 << 20, 2 << 20]
    assert "a cache of 2" in cluster.psctl("ls").stdout
    assert (
        "--cache takes a size" in cluster.psctl("declare", "c", "--width=2", "--cache=much", status=2).stderr
    )
    assert "only a table" in cluster.psctl("declare", "c", "--shape=2", "--cache=1M", status=None).stderr


def test_what_cannot_work_is_refused_with_its_cause(processes, connect, tmp_path):
    plain = connect(processes.cluster(1))
    with pytest.raises(psclient.Error, match="start psd with --spill-dir"):
        plain.declare_table("t", 2, cache_bytes=CACHE)
    table = fill(plain, 100)
    with pytest.raises(psclient.Error, match="start psd with --spill-dir"):
        table.alter(cache_bytes=CACHE)
    check_whole(table, 100)
    with pytest.raises(psclient.Error, match="no room for its cache.*--memory"):
        connect(processes.cluster(1, *SPILLING, "--memory=64M")).declare_table("t", 2, cache_bytes=1 << 30)
    listen = "--listen=127.0.0.1:0"
    assert "needs --spill-dir" in run("psd", listen, "--spill-limit=1G", status=2).stderr
    (tmp_path / "file").touch()
    assert (
        "cannot use the spill directory"
        in run("psd", listen, "--spill-dir", tmp_path / "file/x", status=1).stderr
    )


def test_throw_away_servers_take_a_spill_directory(connect, tmp_path):
    with psclient.local(spill_dir=tmp_path) as servers, servers.connect() as client:
        check_whole(fill(client, 1000, cache_bytes=2000), 1000)


def test_psctl_run_gives_its_spill_directory_to_shards_and_followers(tmp_path):
    script = f"{BUILD}/psctl declare t --width=2 --cache=1M >&2 && {BUILD}/psctl --servers=$PS_FOLLOWERS ls"
    done = run("psctl", "run", "--followers=1", "--spill-dir", tmp_path, "--", "sh", "-c", script)
    assert "a cache of 1.0 MiB" in done.stdout


def test_a_psd_without_a_spill_directory_loads_no_older_checkpoint_instead(cluster, connect, tmp_path):
    table = fill(connect(cluster), 100)
    cluster.psctl("checkpoint")
    table.alter(cache_bytes=CACHE)
    cluster.shards[0].stop()
    stderr = run("psd", "--listen=127.0.0.1:0", "--data-dir", tmp_path / "data", status=1).stderr
    assert "start psd with --spill-dir" in stderr


@pytest.mark.slow
def test_reading_rows_in_the_order_of_a_scan_takes_no_more_memory_than_in_any_other(cluster, table):
    before, pages = model_memory(cluster.shards[0]), [ids.copy() for ids, _ in table.scan(500)]
    for ids in pages:
        assert np.array_equal(table.prefetch(ids).result(), rows_of(ids))
    assert model_memory(cluster.shards[0]) < before + 2 * CACHE


def test_a_cache_does_not_grow_by_the_busiest_moment_of_each_stripe(cluster, connect):
    table, dice = connect(cluster).declare_table("t", 1024, cache_bytes=1 << 20), np.random.default_rng(1)
    empty = model_memory(cluster.shards[0])
    for first in range(0, 2000, 8):
        table.assign(range(first, first + 8), np.ones((8, 1024), np.float32)).result()
    for ids in dice.integers(0, 2000, (1500, 8)):
        table.prefetch(ids).result()
    assert model_memory(cluster.shards[0]) - empty < 1 << 19
