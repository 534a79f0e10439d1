"""A spill disk that is full, fails, is damaged or is slow."""

import itertools
import signal

import numpy as np
import pytest
from spilled import (
    CACHE,
    N_ROWS,
    SPILLING,
    FaultyDisk,
    FaultyShard,
    await_spilled,
    damage,
    space_of,
    spill_files,
)
from support.filling import WIDTH, check_whole, fill, rows_of, scanned
from support.moving import stopping_at
from support.processes import HIDES_GRPC, TIMEOUT, suspend
from support.scraping import Page
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient

BEFORE_CLEANING = "the shards have changed"  # the thread that logs this then drops the rows that have moved
COLD = np.arange(1000)
ONES = np.ones((len(COLD), WIDTH), np.float32)


@pytest.fixture
def shard(processes):
    return FaultyShard(processes, "--data-dir=data")


def fill_and_warm(shard, client):
    """Returns the table, and some ids that are in its cache."""
    table, hot = fill(client, N_ROWS, cache_bytes=CACHE, optimizer="sgd(lr=1)"), np.arange(5000, 5500)
    await_spilled(shard.psd, N_ROWS - 2500)
    for _ in range(8):
        table.prefetch(hot).result()
    return table, hot


def add_until_refused(table, first):
    """Returns the number of rows that it then has, and the error."""
    for start in itertools.count(first, 1000):
        ids = np.arange(start, start + 1000)
        try:
            table.assign(ids, rows_of(ids), detached=True).result()
        except psclient.Error as error:
            return start, error


def succeeds(call):
    try:
        call().result()
    except psclient.Error:
        return False
    return True


@pytest.mark.slow
def test_at_its_limit_only_new_rows_are_refused(processes, connect):
    shard = FaultyShard(processes, "--spill-limit=12M", "--data-dir=data")
    client = connect(shard)
    tables = [fill(client, N_ROWS // 2, name, cache_bytes=CACHE) for name in ("idle", "rows")]
    for ids in np.random.default_rng(1).integers(0, N_ROWS // 2, (40, 2000)):  # this leaves dead records
        tables[0].prefetch(ids).result()
    n_rows, error = add_until_refused(tables[1], N_ROWS // 2)
    assert (
        error.status == "PS_EXHAUSTED"
        and "spill directory is full" in str(error)
        and "--spill-limit" in str(error)
    )
    for ids in np.random.default_rng(1).integers(0, n_rows, (100, 2000)):
        tables[1].assign(ids, rows_of(ids)).result()
        assert space_of(shard.psd) <= (12 << 20) + (64 << 10)  # the file system has some blocks of its own
    shard.psd.stop()
    shard.psd.start()
    client = connect(shard)
    check_whole(client.open("idle"), N_ROWS // 2)
    check_whole(client.open("rows"), n_rows)


@pytest.mark.slow
def test_hot_rows_count_against_the_limit_so_that_a_smaller_cache_and_a_restart_fit(processes, connect):
    shard = FaultyShard(processes, "--spill-limit=12M", "--data-dir=data")
    table = fill(connect(shard), 0, cache_bytes=32 << 20)
    n_rows, _ = add_until_refused(table, 0)
    assert 0.79 < shard.json("status")[0]["spill_needed"] / (12 << 20) <= 0.8
    table.alter(cache_bytes=CACHE)
    shard.psd.stop()
    shard.psd.start()
    check_whole(connect(shard).open("rows"), n_rows)


@pytest.mark.parametrize("fault, words", [("full", "No space left"), ("unwritable", "Input/output error")])
@pytest.mark.slow
def test_writes_that_fail_refuse_the_calls_that_need_room_and_lose_no_row(shard, connect, fault, words):
    table, _ = fill_and_warm(shard, connect(shard))
    with shard.fault(fault):
        n_rows, error = add_until_refused(table, N_ROWS)
        assert "cannot write rows in the spill directory" in str(error) and words in str(error)
        assert np.array_equal(scanned(table), np.arange(n_rows))
        shard.psctl("checkpoint")
        shard.psd.await_log(words)
        assert Page(shard.psd)("psd_spill_faults_total") > 0
    until(lambda: succeeds(lambda: table.prefetch(COLD, detached=True)))
    check_whole(table, n_rows)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_reads_that_fail_refuse_the_calls_that_need_them_and_change_no_row(shard, connect, mode):
    client = connect(shard, rank=0, trainers=1, mode=mode)
    table, hot = fill_and_warm(shard, client)
    mixed = np.concatenate([hot, COLD[:500]])
    with shard.fault("unreadable"):
        calls = (
            lambda: table.prefetch(mixed, detached=True).result(),
            lambda: table.send(mixed, ONES, detached=True).result(),
            lambda: table.assign(mixed, ONES, detached=True).result(),
            lambda: table.delete(mixed, detached=True).result(),
            lambda: list(table.scan()),
            lambda: table.inspect(),
            lambda: table.alter(width=8),
            lambda: table.erase(COLD),
            lambda: client.checkpoint(detached=True).result(),
        )
        for call in calls:
            with pytest.raises(
                psclient.Error, match="cannot read rows in the spill directory.*Input/output error"
            ):
                call()
        table.expect(COLD)
        client.step().result()
        assert np.array_equal(table.prefetch(hot).result(), rows_of(hot))
    check_whole(table, N_ROWS)


@pytest.mark.slow
def test_a_damaged_row_is_never_served_or_saved(shard, connect):
    client = connect(shard)
    table, _ = fill_and_warm(shard, client)
    shard.psctl("checkpoint", "good")
    damage(shard.psd, 777)
    with pytest.raises(psclient.Error, match="a row is damaged") as caught:
        table.prefetch([777], detached=True).result()
    assert caught.value.status == "PS_CORRUPT"
    with pytest.raises(psclient.Error, match="a row is damaged"):
        list(table.scan())
    assert "a row is damaged" in shard.psctl("checkpoint", status=1).stderr
    others = np.delete(np.arange(N_ROWS), 777)
    for _ in range(2):  # its chunk is a good victim for compaction after the first round
        assert np.array_equal(table.prefetch(others).result(), rows_of(others))
    assert not succeeds(lambda: table.prefetch([777], detached=True))
    shard.psctl("restore", "good")
    check_whole(connect(shard).open("rows"), N_ROWS)


@pytest.mark.slow
def test_a_psd_that_cannot_spill_what_it_loads_says_so_and_exits(shard, connect):
    fill(connect(shard), N_ROWS, cache_bytes=CACHE)
    shard.psd.stop()
    with shard.fault("full"), pytest.raises(AssertionError, match="No space left on device"):
        shard.psd.start(**shard.variables)
    assert shard.psd.process.wait(TIMEOUT) == 1
    shard.psd.start()
    check_whole(connect(shard).open("rows"), N_ROWS)


@pytest.mark.slow
def test_a_primary_that_cannot_read_what_its_standby_lacks_makes_way_for_it(processes, shards, connect):
    disk = FaultyDisk(processes)
    cluster = shards(1, *SPILLING, "--takeover-after=3", paired=True, variables={0: disk.variables})
    client = connect(cluster)
    table = fill(client, 10, cache_bytes=CACHE)
    cluster.await_standbys()
    primary = cluster.primary(0)
    [standby] = set(cluster.psds[0]) - {primary}
    with disk.fault("unreadable"):
        suspend(standby.process)  # so the rows are on disk before their cut is taken
        table.assign(range(N_ROWS), rows_of(range(N_ROWS)))
        await_spilled(primary, N_ROWS // 4)
        standby.process.send_signal(signal.SIGCONT)
        until(lambda: "cannot read rows" in primary.log)
    client.wait()
    assert cluster.primary(0) is standby
    check_whole(table, N_ROWS)


@pytest.mark.slow
def test_a_move_ends_though_a_row_that_has_moved_is_damaged_on_its_old_shard(shards, connect):
    cluster = shards(1, *SPILLING, variables={0: stopping_at(BEFORE_CLEANING)})
    fill(connect(cluster), N_ROWS, cache_bytes=CACHE)
    psctl = cluster.begin_reshard(2)
    stopped = cluster.await_stop(0)
    damage(stopped, 777)
    stopped.process.send_signal(signal.SIGCONT)
    assert psctl.wait(TIMEOUT) == 0, psctl.stderr.read()
    assert "a row is damaged" in stopped.log
    assert N_ROWS <= connect(cluster).open("rows").info.rows <= N_ROWS + 1


@pytest.mark.slow
def test_an_old_copy_of_the_file_does_not_pass_for_the_present_one(shard, connect):
    table, _ = fill_and_warm(shard, connect(shard))
    [path] = spill_files(shard.psd)
    old = path.read_bytes()
    for _ in range(2):
        table.send(range(N_ROWS), np.ones((N_ROWS, WIDTH), np.float32)).result()
    with path.open("r+b") as file:
        file.write(old)
    with pytest.raises(psclient.Error, match="a row is damaged"):
        list(table.scan())
    shard.psctl("drop", "rows")  # or the last save would fail


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_disk_that_stands_still_holds_up_no_call_on_hot_rows(shard, connect, mode):
    client, other = connect(shard, rank=0, trainers=1, mode=mode), connect(shard)
    table, hot = fill_and_warm(shard, client)
    with shard.fault("stalled"):
        cold = other.open("rows").prefetch(COLD)
        shard.await_strike()
        saved = connect(shard).checkpoint()
        for step in range(1, 20):
            table.expect(np.arange(20_000, 20_100))
            table.send(hot, ONES[:500])
            client.step()
            assert np.array_equal(table.prefetch(hot).result(), rows_of(hot) - step)
        assert np.array_equal(
            other.open("rows").prefetch(hot).result(), rows_of(hot) - step
        )  # it passes the first
        assert not cold.done() and not saved.done()
    assert np.array_equal(cold.result(), rows_of(COLD))
    saved.result()


@pytest.mark.slow
def test_a_call_that_gives_up_on_its_fetch_holds_the_cache_for_no_other(shard, connect):
    table, _ = fill_and_warm(shard, connect(shard))
    with shard.fault("stalled"), pytest.raises(psclient.Error, match="timed out"):
        table.prefetch(COLD, timeout=0.2, detached=True).result()
    check_whole(table, N_ROWS)
