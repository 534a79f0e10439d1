"""A follower with a spill directory keeps a table's cold rows there too."""

import signal

import grpc
import numpy as np
import pytest
from row_counting import Counting, trainer_of
from spilled import CACHE, N_ROWS, SPILLING, FaultyDisk, await_spilled, contents, damage, spill_files
from support.filling import check_whole, fill, rows_of
from support.following import catch_up, standing
from support.processes import HIDES_GRPC, TIMEOUT, Cluster, slow, suspend
from support.scraping import Page
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient

FOLLOWING = (*SPILLING, "--max-pin=600")  # checking a version may take long on a slow disk


def cold_rows(followers, name="rows"):
    return Page(followers.shards[0])("psd_table_cold_rows", variable=name)


@pytest.fixture
def filled(processes, connect):
    """A training shard with the table "rows"."""
    cluster = processes.cluster(1, *SPILLING, "--data-dir=data")
    cluster.table = fill(connect(cluster), N_ROWS, cache_bytes=CACHE)
    return cluster


@pytest.fixture
def faulty(processes, filled):
    """Its follower, with that one's `disk`."""
    disk = FaultyDisk(processes)
    flags = "--follow", filled.servers, "--follow-every=0.02", "--data-dir=follower"
    psd = processes.shard(*flags, *FOLLOWING, **disk.variables)
    follower = Cluster([psd])
    follower.disk = disk
    catch_up(follower)
    await_spilled(psd, N_ROWS - 2500)
    return follower


@pytest.mark.parametrize("flags, shares", [slow((), 1), (FOLLOWING, 1), slow(FOLLOWING, 3)])
def test_each_version_has_one_step(processes, connect, flags, shares):
    cluster = processes.cluster(2, *SPILLING)
    counting = Counting(trainer_of(connect, cluster))
    with counting.running() as await_steps:
        followers = processes.followers(cluster, *flags, shares=shares)
        catch_up(followers)
        reader = connect(followers)
        for _ in range(3 if shares == 1 else 0):
            await_steps()
            with reader.pin() as version:
                counting.check(reader.open("t"), version.step)
    catch_up(followers)
    with reader.pin():
        counting.check(reader.open("t"))
    assert reader.open("t").info.cache_bytes == (200_000 if flags else 0)
    if flags:
        assert cold_rows(followers, "t") > 5000
    else:
        followers.shards[0].await_log("without --spill-dir this follower keeps all its rows in memory")


@pytest.mark.parametrize(
    "storage, spec",
    [
        ("int8", dict(expire_steps=5)),
        slow("float32", dict(storage="bfloat16", max_rows=3000)),
        slow("bfloat16", dict(expire_steps=9, expire_seconds=1000)),
    ],
)
def test_it_serves_and_saves_what_a_follower_in_memory_does(processes, connect, storage, spec):
    cluster, dice = processes.cluster(2, *SPILLING), np.random.default_rng(1)
    client = trainer_of(connect, cluster)
    table = client.declare_table("t", 24, optimizer="adagrad", init="normal", cache_bytes=20_000, **spec)
    followers = [
        processes.followers(cluster, f"--follow-storage={storage}", f"--data-dir=follower{i}", *flags)
        for i, flags in enumerate([(), FOLLOWING])
    ]

    def compare():
        seen = []
        for follower in followers:
            reader, found = connect(follower), np.zeros(10_000, bool)
            with reader.pin():
                rows = reader.open("t").prefetch(range(10_000), found=found).result()
                seen.append((contents(reader.open("t")), rows.tobytes(), found.tobytes()))
        return 0 < found.sum() < 9000 and seen[0] == seen[1] and seen[0]

    for _ in range(3):
        for _ in range(8):
            table.send(dice.integers(0, 10_000, 1000), dice.standard_normal((1000, 24), np.float32))
            table.delete(dice.integers(0, 10_000, 100))
            client.step().result()
        for follower in followers:
            catch_up(follower)
        served = until(compare) if "max_rows" in spec else compare()  # eviction takes a moment
        assert served
    assert cold_rows(followers[1], "t") > 1000
    for follower in followers:
        follower.psctl("checkpoint", "kept")
        follower.psctl("restore", "kept")
    assert compare() == served or "max_rows" in spec and compare()


@pytest.mark.slow
def test_its_checkpoints_during_training_each_have_one_step_and_it_starts_from_the_last(processes, connect):
    cluster = processes.cluster(1, *SPILLING)
    counting, saved = Counting(trainer_of(connect, cluster)), []
    followers = processes.followers(cluster, *FOLLOWING, "--data-dir=follower", "--keep=10")
    with counting.running() as await_steps:
        catch_up(followers)
        for _ in range(5):
            await_steps()
            saved.append(followers.json("checkpoint"))
    for psd in *cluster.shards, *followers.shards:
        psd.stop(signal.SIGKILL)
    followers.shards[0].start()
    reader = connect(followers)
    for checkpoint in reversed(saved):
        if checkpoint is not saved[-1]:
            followers.psctl("restore", checkpoint["id"])
        with reader.pin():
            counting.check(reader.open("t"), checkpoint["step"])
    assert cold_rows(followers, "t") > 15_000


@pytest.mark.slow
def test_rows_that_are_removed_or_that_a_restore_lacks_leave_its_disk(processes, connect, filled):
    filled.psctl("checkpoint", "few")
    followers = processes.followers(filled, *FOLLOWING)
    catch_up(followers)
    for removal in "delete", "restore":
        table = fill(connect(filled), 2 * N_ROWS, first=N_ROWS, cache_bytes=CACHE)
        await_spilled(followers.shards[0], 3 * N_ROWS - 2500)
        if removal == "delete":
            table.delete(range(N_ROWS, 3 * N_ROWS)).result()
        else:
            filled.psctl("restore", "few")
        catch_up(followers)
        until(lambda: cold_rows(followers) <= N_ROWS)
        with (reader := connect(followers)).pin():
            check_whole(reader.open("rows"), N_ROWS)


@pytest.mark.slow
def test_it_follows_alterations_of_the_cache(processes, connect):
    cluster = processes.cluster(1, *SPILLING)
    counting = Counting(trainer_of(connect, cluster), cache_bytes=0)
    followers = processes.followers(cluster, *FOLLOWING)
    catch_up(followers)
    table = (reader := connect(followers)).open("t")
    with counting.running() as await_steps:
        for size in 100_000, 30 << 20, 300_000, 0, 200_000:
            cluster.psctl("alter", "t", f"--cache={size}")
            await_steps()
            catch_up(followers)
            with reader.pin() as version:
                counting.check(table, version.step)
            if size == 30 << 20:
                table.prefetch(range(20_000)).result()
            if size:
                until(lambda size=size: (cold_rows(followers, "t") > 19_000) == (size < 1 << 20))


@pytest.mark.slow
def test_an_erasure_leaves_nothing_of_its_rows_in_the_spill_file(connect, filled, faulty, tmp_path):
    erased, [path] = [7, 4321, 55_555], spill_files(faulty.shards[0])
    faulty.psctl("hold")
    assert all(rows_of([id]).tobytes() in path.read_bytes() for id in erased)
    (tmp_path / "ids").write_text("\n".join(map(str, erased)))
    filled.psctl("erase", "rows", "--ids-file", tmp_path / "ids", "--followers", faulty.servers)
    assert not any(rows_of([id]).tobytes() in path.read_bytes() for id in erased)
    left = np.delete(np.arange(N_ROWS), erased)
    with (reader := connect(faulty)).pin():
        assert contents(reader.open("rows")) == (left.tobytes(), rows_of(left).tobytes())
    assert reader.list()[0].rows == len(left)


def test_a_disk_that_stands_still_holds_up_no_read_of_hot_rows(connect, faulty, stock):
    table, hot, cold = connect(faulty).open("rows"), np.arange(5000, 5200), np.arange(1000)
    for _ in range(8):
        table.prefetch(hot).result()
    with faulty.disk.fault("stalled"):
        pending = table.prefetch(cold)
        unary = stock(faulty.shards[0]).start("Prefetch", name="rows", ids=[2000])
        faulty.disk.await_strike()
        for _ in range(3):
            catch_up(faulty)
            assert np.array_equal(table.prefetch(hot).result(), rows_of(hot))
        assert not pending.done() and not unary.done()
    assert np.array_equal(pending.result(), rows_of(cold))
    assert unary.result().values == rows_of([2000]).tobytes()


@pytest.mark.slow
def test_a_read_of_many_times_its_cache_has_one_version(processes, connect):
    cluster = processes.cluster(1, *SPILLING)
    counting = Counting(trainer_of(connect, cluster))
    followers = processes.followers(cluster, *FOLLOWING)
    catch_up(followers)
    table = connect(followers).open("t")
    with counting.running() as await_steps:
        for _ in range(5):
            await_steps()
            rows = table.prefetch(range(20_000)).result()
            n_steps, rest = divmod(int(rows[:, 0].sum()), 500)
            assert not rest and np.array_equal(rows[:, 0], counting.counts(n_steps))


@pytest.mark.slow
@pytest.mark.parametrize("fault, words", [("full", "No space left"), ("unreadable", "Input/output error")])
def test_with_a_failing_disk_it_keeps_its_version_says_why_and_goes_on_later(
    connect, filled, faulty, fault, words
):
    reader = connect(faulty)
    with faulty.disk.fault(fault):
        ids = np.arange(2 * N_ROWS)
        filled.table.assign(ids, rows_of(ids)).result()
        until(lambda: words in (standing(faulty)[0]["trouble"] or ""))
        assert reader.list()[0].rows < 2 * N_ROWS
    catch_up(faulty)
    with reader.pin():
        check_whole(reader.open("rows"), 2 * N_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("meets", ["read", "checkpoint", "erasure"])
def test_a_damaged_row_is_not_served_and_is_fetched_anew(connect, filled, faulty, meets):
    table = (reader := connect(faulty)).open("rows")
    damage(faulty.shards[0], 777)
    calls = {
        "read": lambda: table.prefetch([777], detached=True).result(),
        "checkpoint": lambda: reader.checkpoint(detached=True).result(),
        "erasure": lambda: table.erase([N_ROWS]),
    }
    with pytest.raises(psclient.Error, match="a row is damaged") as caught:
        calls[meets]()
    assert str(caught.value).count("table 'rows'") <= 1
    until(lambda: Page(faulty.shards[0])("psd_follower_start_overs_total") > 1)
    catch_up(faulty)
    with reader.pin():
        check_whole(table, N_ROWS)


@pytest.mark.slow
def test_the_widest_rows_are_served_and_saved(processes, connect):
    cluster, rows = processes.cluster(1, *SPILLING), np.random.default_rng(1).random((20, 65536), np.float32)
    connect(cluster).declare_table("t", 65536, cache_bytes=1024).assign(range(20), rows).result()
    followers = processes.followers(cluster, *FOLLOWING, "--data-dir=follower")
    catch_up(followers)
    followers.psctl("checkpoint", "kept")
    followers.psctl("restore", "kept")
    with (reader := connect(followers)).pin():
        assert contents(reader.open("t")) == (np.arange(20).tobytes(), rows.tobytes())
        assert np.array_equal(reader.open("t").prefetch(range(20)).result(), rows)


@pytest.mark.slow
def test_it_stops_though_a_call_never_comes_back_for_its_rows(connect, filled, faulty):
    psd, table = faulty.shards[0], connect(faulty).open("rows")
    with faulty.disk.fault("stalled"):
        table.prefetch(range(1000), detached=True)
        faulty.disk.await_strike()
        before = Page(psd)("psd_follower_received_bytes_total")
        suspend(psd.process)
        filled.table.assign(range(N_ROWS), rows_of(range(N_ROWS))).result()
        psd.process.send_signal(signal.SIGCONT)
        until(lambda: Page(psd)("psd_follower_received_bytes_total") > before)
        with pytest.raises(psclient.Error):
            table.client.close(0)
        until(lambda: not Page(psd)("psd_parked_calls"))
        psd.process.terminate()
        psd.await_log("stopping")
    assert psd.process.wait(TIMEOUT) == 0


@pytest.mark.slow
def test_unary_reads_beyond_its_cache_leave_it_room_to_follow(processes, connect, stock):
    cluster = processes.cluster(1, *SPILLING)
    fill(connect(cluster), 4 * N_ROWS, cache_bytes=CACHE)
    followers = processes.followers(cluster, *FOLLOWING, "--memory=28M")
    catch_up(followers)
    reader = stock(followers.shards[0])
    with pytest.raises(grpc.RpcError, match="rows at once beside those in the cache"):
        for count in range(20_000, 4 * N_ROWS, 20_000):
            assert (
                reader.call("Prefetch", name="rows", ids=range(count)).values
                == rows_of(range(count)).tobytes()
            )
    fill(connect(cluster), N_ROWS, first=4 * N_ROWS, cache_bytes=CACHE)
    catch_up(followers)
    assert connect(followers).list()[0].rows == 5 * N_ROWS


@pytest.mark.slow
def test_without_room_for_a_larger_cache_it_keeps_its_own_and_goes_on(processes, connect, filled):
    followers = processes.followers(filled, *FOLLOWING, "--memory=20M")
    catch_up(followers)
    filled.psctl("alter", "rows", "--cache=40M")
    followers.shards[0].await_log("table 'rows' keeps a smaller cache on this follower")
    catch_up(followers)
    assert Page(followers.shards[0])("psd_follower_start_overs_total") == 1


@pytest.mark.slow
def test_its_status_says_that_it_is_fetching_a_table_anew(filled, faulty):
    filled.psctl("checkpoint", "kept")
    with faulty.disk.fault("stalled"):
        filled.psctl("restore", "kept")
        faulty.disk.await_strike()
        until(lambda: standing(faulty)[0]["trouble"] == "it is fetching all of table 'rows'")
    catch_up(faulty)
    assert standing(faulty)[0]["trouble"] is None
