"""psctl reshard, and what operators find before and after it."""

import json
import shutil
import signal
import time

import numpy as np
import pytest
from support import stock
from support.counters import Counters
from support.filling import WIDTH, check_whole, fill, rows_of
from support.first_release import first_release
from support.following import catch_up, model_of
from support.guarded import Secrets
from support.moving import stopping_at
from support.processes import HIDES_GRPC, TIMEOUT, Cluster, run, suspend
from support.scraping import Page
from support.waiting import until

if HIDES_GRPC:  # or it cannot be loaded, and `connect` skips the test
    import psclient

METRICS = ["--metrics", "127.0.0.1:0"]


def rows_by_shard(cluster):
    return [sum(Page(psd).by("psd_job", "psd_job_rows").values()) for [psd] in cluster.psds]


def refusal(cluster, servers, *flags):
    done = cluster.psctl("reshard", "--to", servers, *flags, status=1)
    assert [(each["map"], each["move"]) for each in cluster.json("status")][:1] == [(0, None)]
    return done.stderr


def test_a_fourth_shard_gets_a_quarter_of_the_rows_and_the_others_can_use_that_room(shards, connect):
    cluster = shards(3, "--memory", "12M", *METRICS)
    client, n_rows = connect(cluster), 0
    with pytest.raises(psclient.Error, match="no room"):
        for n_rows in range(0, 10**7, 3000):
            fill(client, 3000, first=n_rows)
    table = client.open("rows")
    table.delete(np.arange(n_rows, n_rows + 3000)).result()
    planned = cluster.json("reshard", "--to", cluster.add(4), "--dry-run")
    assert planned["fits"] and planned["rows"] == pytest.approx(n_rows / 4, abs=3)
    assert rows_by_shard(cluster)[3] == 0

    report = cluster.reshard(4, "--rate", 0)
    held = rows_by_shard(cluster)
    assert report["rows"] == held[3] == pytest.approx(n_rows / 4, rel=0.02) and sum(held) == n_rows
    fill(client, n_rows * 3 // 10, first=n_rows)  # a third more would be all the room
    check_whole(table, n_rows + n_rows * 3 // 10)


def test_the_old_shards_give_back_the_memory_of_their_blocks(shards):
    cluster = shards(1)
    cluster.psctl("declare", "w", "--shape", 64 * 65536, "--optimizer", "adam(lr=1)")
    cluster.reshard(4)
    used = [each["memory_used"] for each in cluster.json("status")]
    assert max(used) < 24 << 20 and sum(used) == pytest.approx(48 << 20, rel=0.05)


def test_a_move_that_does_not_fit_is_refused(shards, connect):
    cluster = shards(1)
    fill(connect(cluster), 400_000)
    servers = cluster.add(2, "--memory", "4M")
    assert "it does not fit: shard 1 at " in refusal(cluster, servers)
    assert not json.loads(cluster.psctl("--json", "reshard", "--to", servers, "--dry-run", status=1).stdout)[
        "fits"
    ]


def test_a_list_that_differs_before_its_end_is_refused(shards):
    cluster = shards(2)
    first, second, third = cluster.add(3).split(",")
    for servers in (f"{first},{third},{second}", second, f"{first},{third}"):
        assert "only at the end of the list" in refusal(cluster, servers)
    assert "as shard 1/2, but stands in the list" in refusal(cluster, f"{first},{second},{second}")
    assert cluster.psctl("reshard", "--to", cluster.servers).stdout == "these are the shards already\n"
    assert "--to" in cluster.psctl("reshard", status=2).stderr


def test_a_shard_that_is_not_empty_is_refused(shards, processes):
    cluster, other = shards(1), processes.cluster(2)
    other.psctl("declare", "w", "--shape", 3)
    assert "it is not empty" in refusal(cluster, f"{cluster.servers},{other.shards[1].address}")
    assert other.json("get", "w") == [0, 0, 0]


def test_a_shard_without_a_data_directory_among_others_is_refused(shards, processes):
    cluster = shards(1, disks=True)
    bare = processes.shard("--shard", "1/2")
    assert "has no --data-dir, unlike shard 0" in refusal(cluster, f"{cluster.servers},{bare.address}")


def test_a_restart_that_the_trainers_have_not_heard_of_is_not_moved_out_of_their_sight(shards):
    cluster = shards(2, disks=True)
    counters = Counters(cluster)
    counters.run(1)
    cluster.psctl("checkpoint")
    suspend(counters.trainers[0])
    cluster.psds[1][0].kill()
    cluster.psds[1][0].start()
    assert "shards 0 and 1 are not in the same runs" in refusal(cluster, cluster.listed(1))
    counters.trainers[0].kill()
    for [psd] in cluster.psds:
        psd.kill()


def test_a_unary_trainer_in_a_run_is_refused(shards):
    cluster = shards(1)
    stock.Client(cluster.servers, trainer=stock.trainer(0, 1)).step()
    assert "rank 0 of job 'default' could not follow" in refusal(cluster, cluster.add(2))


@pytest.mark.slow
def test_a_trainer_of_the_first_release_is_refused_in_a_run_and_later_told_the_list(shards):
    cluster, old = shards(2), {"LD_LIBRARY_PATH": first_release()}
    demo = [first_release() / "fashion-mnist", "--epochs"]
    trainer = cluster.processes.start(*demo, 1000, PS_SERVERS=cluster.servers, PS_LEASE=1, **old)
    until(lambda: (cluster.json("status")[0]["job"] or {}).get("step"))
    assert "older libpsclient" in refusal(cluster, cluster.add(3))
    trainer.kill()
    until(lambda: "the run failed" in cluster.psds[0][0].log and "the run failed" in cluster.psds[1][0].log)
    cluster.reshard(3)
    psctl = first_release() / "psctl"
    assert (
        f"the list is now {cluster.listed()}"
        in run(psctl, "--servers", cluster.servers, "ls", status=1, **old).stderr
    )
    assert run(psctl, "--servers", cluster.listed(), "ls", **old).stdout


@pytest.mark.parametrize("n_shards", [4, 1])
def test_the_old_list_and_the_old_flags_still_work(shards, connect, processes, tmp_path, n_shards):
    cluster = shards(3, disks=True)
    fill(connect(cluster), 1000)
    counters = Counters(cluster, n_trainers=2)
    assert counters.run(5) == 10
    counters.complete()
    removed = [psds[0] for psds in cluster.psds[n_shards:]]
    cluster.reshard(n_shards)
    for psd in removed + [psds[0] for psds in cluster.psds]:
        psd.stop()
    for [psd] in cluster.psds:
        psd.start()
    assert "the stored map outranks --shard" in cluster.psds[0][0].log

    followers = processes.followers(cluster)
    assert Counters(cluster, n_trainers=2).run(5) == 20
    check_whole(connect(cluster).open("rows"), 1000)
    assert [each["address"] for each in cluster.json("status")] == cluster.listed().split(",")
    cluster.psctl("checkpoint")
    cluster.psctl("backup", tmp_path / "backup")
    catch_up(followers)
    assert model_of(followers, tmp_path) == model_of(cluster, tmp_path)


@pytest.mark.slow
def test_a_removed_shard_exits_once_its_clients_have_gone_on_and_can_be_added_again(shards, connect):
    cluster = shards(2, *METRICS, disks=True)
    table = fill(connect(cluster, lease=1), 1000)
    [removed] = cluster.psds[1]
    cluster.reshard(1)
    assert removed.await_exit() == 0
    check_whole(table, 1000)
    removed.start()
    cluster.psds.append([removed])
    cluster.reshard(2)
    assert min(rows_by_shard(cluster)) > 400
    check_whole(table, 1000)


def test_a_shard_without_a_disk_learns_the_map_again_from_a_client(shards):
    cluster = shards(2)
    cluster.reshard(3)
    for shard in (0, 1):
        cluster.psds[shard][0].stop()
        cluster.psds[shard][0].start()
        cluster.psctl("--job", f"job{shard}", "declare", "w", "--shape", 500_000)
        until(lambda shard=shard: "a client has told it the map" in cluster.psds[shard][0].log)
        assert len(cluster.json("status")) == 3
        cluster.psctl("--job", f"job{shard}", "drop", "--all")


@pytest.mark.parametrize("place", ["1/2", "1/3"])
@pytest.mark.parametrize("command", ["status", "shutdown"])
def test_any_command_with_either_list_reaches_a_shard_that_has_lost_the_map(shards, place, command):
    cluster = shards(2)
    cluster.reshard(3)
    [psd] = cluster.psds[1]
    for servers in (cluster.servers, cluster.listed())[: 2 if command == "status" else 1]:
        psd.stop()
        psd.start("--shard", place)
        run("psctl", "--servers", servers, "drop", "--all", status=None)
        run("psctl", "--servers", servers, "declare", "w", "--shape", 3)
        run("psctl", "--servers", servers, command)


def test_top_goes_on_when_a_shard_is_added(shards):
    cluster = shards(1)
    counters = Counters(cluster)
    counters.run(1)
    counters.begin()
    top = cluster.processes.start("psctl", "--servers", cluster.servers, "top", "--once", "--interval", 3)
    until(lambda: len(cluster.json("status")[0]["clients"]) > 2)
    cluster.reshard(3)
    assert top.wait(TIMEOUT) == 0, top.stderr.read()
    counters.end()


@pytest.mark.slow
def test_a_shard_that_may_not_report_has_the_move_undone_and_is_free_again(shards, tmp_path):
    secrets = Secrets(tmp_path)
    cluster, admin = (
        shards(1, *secrets.token_flags()),
        {"PS_TOKEN_FILE": secrets.variables("admin")["PS_TOKEN_FILE"]},
    )
    cluster.psctl("declare", "t", "--width", 1, **admin)
    assert "token" in cluster.psctl("reshard", "--to", cluster.add(2), status=1, **admin).stderr
    cluster.psctl("alter", "t", "--max-rows", 10, **admin)
    assert "the move is undone" in cluster.psds[1][0].log


def test_the_earlier_checkpoints_return_through_restore_and_an_erasure_names_them(shards, connect):
    cluster = shards(2, disks=True)
    table = fill(connect(cluster), 1000)
    cluster.psctl("checkpoint", "early")
    table.delete(np.arange(500, 1000)).result()
    cluster.reshard(3)
    assert len(cluster.json("checkpoints")) == 1
    earlier = [psds[0].data / "before-map.1" for psds in cluster.psds[:2]]
    assert str(earlier[0]) in cluster.psctl("erase", "rows", "--ids", 7, status=1).stderr
    assert "before-map.N" in cluster.psctl("restore", "early", status=1).stderr
    cluster.psctl("restore", "--name", "early", "--from", *earlier)
    check_whole(connect(cluster).open("rows"), 1000)


@pytest.mark.parametrize("n_shards", [3, 1])
def test_an_erasure_from_data_directories_reaches_their_earlier_checkpoints(shards, connect, n_shards):
    cluster, ids = shards(2, disks=True), range(500, 520)
    fill(connect(cluster), 1000)
    psds = [psd for [psd] in cluster.psds]
    cluster.reshard(n_shards)
    psds += [psd for [psd] in cluster.psds[2:]]
    for psd in psds:
        psd.stop()

    def find_copies():
        paths = [path for psd in psds for path in psd.data.rglob("*.safetensors")]
        return [path for path in paths if any(rows_of([id]).tobytes() in path.read_bytes() for id in ids)]

    assert sum("before-map.1" in path.parts for path in find_copies()) == 2
    run("psctl", "erase", "rows", "--ids", ",".join(map(str, ids)), "--from", *(psd.data for psd in psds))
    assert not find_copies()


def test_psctl_keeps_a_token_from_a_pipe_for_all_the_clients_that_it_makes(shards, tmp_path):
    secrets = Secrets(tmp_path)
    cluster = shards(1, *secrets.token_flags())
    flags = ["--to", cluster.add(2), "--dry-run"]
    assert cluster.json("reshard", *flags, stdin="admin-secret\n", PS_TOKEN_FILE="/dev/stdin")["fits"]


def test_an_erasure_names_the_earlier_checkpoints_of_a_standby(shards):
    cluster = shards(1, disks=True, paired=True)
    cluster.psctl("declare", "t", "--width", 1)
    cluster.psctl("assign", "t", "--ids", "1,2", [1, 2])
    cluster.reshard(2)
    primary = cluster.primary(0)
    [standby] = [psd for psd in cluster.psds[0] if psd is not primary]
    shutil.rmtree(primary.data / "before-map.1")
    assert "the standby's before-map.*/default" in cluster.psctl("erase", "t", "--ids", 1, status=1).stderr
    shutil.rmtree(standby.data / "before-map.1")
    cluster.psctl("erase", "t", "--ids", 1)


def test_a_psd_that_is_not_ready_to_be_added_is_named(shards):
    cluster = shards(2)
    servers, [removed] = cluster.servers, cluster.psds[1]
    Counters(cluster).run(1)  # its lease keeps the removed psd from exiting
    cluster.reshard(1)
    assert "start it again first" in cluster.psctl("reshard", "--to", servers, status=1).stderr
    removed.kill()
    assert "or correct --to" in cluster.psctl("reshard", "--to", servers, status=1, PS_TIMEOUT=1).stderr


def test_shards_may_share_a_data_directory(shards, connect, tmp_path):
    cluster = shards(2, "--data-dir", tmp_path / "data")
    table = fill(connect(cluster), 1000)
    cluster.psctl("checkpoint")
    cluster.reshard(3)
    assert sorted(path.name for path in (tmp_path / "data/default").iterdir()) == [
        f"shard-{i}-of-3" for i in range(3)
    ]
    cluster.psctl("verify", tmp_path / "data", status=0)
    cluster.psctl("verify", tmp_path / "data/before-map.1", status=0)
    check_whole(table, 1000)


@pytest.mark.parametrize("n_shards", [3, 1])
def test_ctrl_c_during_the_copying_changes_nothing(shards, connect, n_shards):
    cluster = shards(2, *METRICS)
    client = connect(cluster)
    table, before = fill(client, 200_000), rows_by_shard(cluster)
    psctl = cluster.begin_reshard(n_shards, "--rate", "64K")
    until(lambda: cluster.json("status")[0]["move_rows"])
    assert f"being changed to {n_shards}: copying rows" in cluster.psctl("status").stdout
    check_whole(table, 200_000)
    assert client.list()[0].rows == 200_000
    assert "being changed" in cluster.psctl("alter", "rows", "--max-rows", 10, status=1).stderr
    psctl.send_signal(signal.SIGINT)
    assert (
        psctl.wait(TIMEOUT) == 1 and "there are 2 shards as before: it was cancelled" in psctl.stderr.read()
    )
    assert rows_by_shard(cluster) == before + [0] * (n_shards - 2)

    table.delete(np.arange(100_000, 200_000)).result()  # rows that the first move had brought must not return
    cluster.reshard(n_shards)
    check_whole(table, 100_000)


def test_the_metrics_show_a_move_and_its_pause(shards):
    cluster = shards(2, *METRICS, variables={2: stopping_at("move: passing on the rest")})

    def gauges():
        page = Page(cluster.psds[0][0])
        return [page(f"psd_{name}") for name in ("map_version", "moving", "move_paused")]

    assert gauges() == [0, 0, 0]
    psctl = cluster.begin_reshard(3)
    stopped = cluster.await_stop(2)
    assert gauges() == [0, 1, 1]
    stopped.process.send_signal(signal.SIGCONT)
    assert psctl.wait(TIMEOUT) == 0
    assert gauges() == [1, 0, 0]


def test_the_rate_is_a_limit(shards, connect):
    cluster = shards(1)
    fill(connect(cluster), 100_000)
    began = time.monotonic()
    report = cluster.reshard(2, "--rate", "1M")
    assert report["bytes"] > 50_000 * 4 * WIDTH * 0.98
    assert time.monotonic() - began > (report["bytes"] - 300_000) / 2**20


def test_a_second_psctl_watches_the_same_move_and_is_refused_another(shards, connect):
    cluster = shards(2, variables={2: stopping_at("move: copying rows")})
    table = fill(connect(cluster), 1000)
    first = cluster.begin_reshard(3)
    stopped = cluster.await_stop(2)
    first.kill()
    assert "another move" in cluster.psctl("reshard", "--to", cluster.listed(1), status=1).stderr
    second = cluster.begin_reshard(3, "--rate", "1M")
    assert "this move is under way already" in second.stderr.readline()
    stopped.process.send_signal(signal.SIGCONT)
    assert second.wait(TIMEOUT) == 0, second.stderr.read()
    assert cluster.await_outcome() == 3
    check_whole(table, 1000)


@pytest.mark.slow
def test_a_job_that_does_not_finish_its_step_has_the_move_undone(shards, connect):
    cluster = shards(1)
    trainer = connect(cluster, rank=0, trainers=1)
    vector = trainer.declare_dense("w", 300_000, optimizer="sgd(lr=1)")
    vector.send(np.ones(300_000, np.float32)).result()
    done = cluster.psctl("reshard", "--to", cluster.add(2), status=1)
    assert "not come to a pause within 10 s; on shard 0, job 'default': waiting for rank 0" in done.stderr
    trainer.step()
    assert set(vector.get().result()) == {-1}


def test_a_move_needs_the_role_admin_and_the_shards_dial_with_their_own_token_and_tls(
    shards, tmp_path, monkeypatch
):
    secrets = Secrets(tmp_path)
    admin = secrets.variables("admin")
    cluster = shards(1, *secrets.token_flags(), *secrets.tls_flags(), variables={0: admin, 1: admin})
    cluster.psctl("declare", "t", "--width", 1, **admin)
    cluster.psctl("assign", "t", "--ids", "1,2,3,4,5,6", [1, 2, 3, 4, 5, 6], **admin)
    denied = cluster.psctl("reshard", "--to", cluster.add(2), status=1, **secrets.variables("train"))
    assert "admin" in denied.stderr
    cluster.psctl("reshard", "--to", cluster.listed(), **admin)
    assert cluster.json("prefetch", "t", "--ids", "1,6", **admin) == [1, 6]


def test_a_shard_refuses_an_id_that_has_moved(shards, connect):
    cluster = shards(1)
    fill(connect(cluster), 100)
    cluster.reshard(2)
    first = stock.Client(cluster.servers)
    code, message = stock.refusal(first.call, "Prefetch", name="rows", ids=range(100))
    assert code == "INVALID_ARGUMENT" and "belongs on shard 1, not 0" in message
    assert np.array_equal(connect(Cluster(cluster.psds[0])).open("rows").prefetch([7]).result(), rows_of([7]))
