"""Setting pairs up, changing them, watching them and stopping them."""

import os
import signal
import subprocess

import pytest
from support.counters import Counters
from support.etcd import Etcd
from support.guarded import Secrets
from support.pairs import TAKEOVER_AFTER, Pairs, Psd
from support.processes import BUILD, TIMEOUT, run
from support.scraping import WITH_METRICS, Page
from support.waiting import until


def test_status_names_the_primary_and_the_standby_and_does_not_wait_for_a_dead_one(processes, pairs):
    plain = processes.cluster()
    assert [(each["primary"], each["standby"]) for each in plain.json("status")] == [(plain.servers, None)]
    cluster = pairs()
    [[primary, standby]] = cluster.await_sync()
    [status] = cluster.json("status")
    assert (status["primary"], status["standby"]) == (
        primary.address,
        {"address": standby.address, "in_sync": True},
    )
    assert f"the standby at {standby.address} is in sync" in cluster.psctl("status").stdout
    # The standby hears of etcd's swap later than the primary does.
    own_view = ["psctl", "--servers", standby.address, "status"]
    until(lambda: f"standby of {primary.address}; in sync" in run(*own_view, status=None).stdout)
    run(*own_view)
    assert [each["address"] for each in cluster.json("top", "--interval", 0.01)["shards"]] == [
        primary.address
    ]
    standby.kill()
    until(lambda: "NO STANDBY" in cluster.psctl("--timeout", 10 * TIMEOUT, "status").stdout)
    assert "no standby that is in sync" in cluster.psctl("switchover", status=1).stderr
    until(
        lambda: "no standby that is in sync"
        in cluster.psctl("--timeout", 1, "status", "--in-sync", status=1).stderr
    )
    standby.start()
    assert cluster.json("--timeout", TIMEOUT, "status", "--in-sync")[0]["standby"]["in_sync"]
    assert "has no --partner" in plain.psctl("switchover", status=1).stderr
    assert "--shard is 0 to 0" in cluster.psctl("switchover", "--shard", 1, status=2).stderr


def test_the_metrics_show_the_roles_and_a_takeover(pairs):
    cluster = pairs(1, *WITH_METRICS)
    [[old, new]] = cluster.await_sync()
    names = ["primary", "in_sync", "stalled", "term", "takeovers_total", "etcd_up"]

    def read(psd):
        page = Page(psd)
        return [page(f"psd_pair_{name}") for name in names]

    until(lambda: (read(old), read(new)) == ([1, 1, 0, 1, 0, 1], [0, 1, 0, 1, 0, 1]))
    started = Page(old)("process_start_time_seconds")
    cluster.psctl("switchover")
    cluster.await_sync()
    assert (read(new), Page(old)("process_start_time_seconds")) == ([1, 1, 0, 2, 0, 1], started)
    new.kill()
    until(lambda: read(old) == [1, 0, 0, 3, 1, 1])


def test_a_running_shard_is_given_a_standby_and_then_another(processes, etcd, tmp_path):
    first, second, third = (Psd(processes, name) for name in ("first", "second", "third"))

    def pair_up(running, added):
        cluster = Pairs(
            processes, etcd=etcd, disks=True, psds=[[Psd(processes, "unused", running.address), added]]
        )
        (tmp_path / f"{running.name}.conf").write_text(
            f"[psd]\npartner = {added.address}\netcd = {etcd.addresses}\ntakeover-after = {TAKEOVER_AFTER}\n"
        )
        running.process.send_signal(signal.SIGHUP)
        added.start()
        assert cluster.await_sync()[0][1] is added
        return cluster

    (tmp_path / "first.conf").write_text("[psd]\n")
    first.start("--config", "first.conf", "--data-dir", first.data)
    counters = Counters(Pairs(processes), 2, mail=True, PS_SERVERS=first.address)
    counters.run(5)
    run("psctl", "--servers", first.address, "checkpoint", "early")
    counters.begin()
    pair_up(first, second)
    second.kill()
    cluster = pair_up(first, third)
    value = counters.end()
    assert counters.run(10, first) == value + 20
    first.await_exit()
    counters.complete()
    cluster.psctl("restore", "early")
    assert cluster.json("get", "w")[0] == 10


@pytest.mark.slow
def test_a_pair_reaches_any_member_of_an_etcd_with_tls(processes, tmp_path):
    secrets = Secrets(tmp_path)
    ca, cert, key = (secrets / name for name in ("ca.pem", "good.pem", "good.key"))
    etcd = Etcd(processes, 3, tls=(ca, cert, key))
    cluster = Pairs(processes, 1, "--etcd-ca", ca, "--etcd-cert", cert, "--etcd-key", key, etcd=etcd).start()
    counters = Counters(cluster)
    etcd.members[0].kill()
    [[primary, _]] = cluster.await_sync()
    assert counters.run(10, primary) == 10
    primary.await_exit()
    primary.flags[primary.flags.index(ca)] = secrets / "other-ca.pem"
    primary.start()
    until(lambda: "etcd does not answer" in (primary.pair_status().get("trouble") or primary.log))


def test_a_pair_with_tls_and_tokens_takes_over(processes, etcd, tmp_path):
    secrets = Secrets(tmp_path)
    cluster = Pairs(
        processes, 1, *secrets.tls_flags(mutual=True), *secrets.token_flags(), etcd=etcd, disks=True
    )
    admin, psctl = secrets.variables("admin", "good"), cluster.psctl
    cluster.psctl = lambda *arguments, **options: psctl(*arguments, **admin | options)
    for psd in cluster.psds[0]:
        psd.start(**admin)
    [[primary, standby]] = cluster.await_sync()
    denied = cluster.psctl("promote", standby.address, status=1, **secrets.variables("train", "good"))
    assert "admin" in denied.stderr
    counters = Counters(cluster, **secrets.variables("train", "good"))
    counters.run(1)
    cluster.psctl("checkpoint")
    assert counters.run(10, primary) == 11
    primary.await_exit()


@pytest.mark.parametrize("way", ["psctl", "done"])
def test_a_shutdown_stops_both_with_the_last_save_on_both_disks(pairs, way):
    cluster = pairs(1, *["--exit-when-done"] * (way == "done"), disks=True)
    [psds] = cluster.await_sync()
    counters = Counters(cluster)
    counters.run(7)
    counters.complete()
    if way == "psctl":
        cluster.psctl("shutdown")
    assert [psd.await_exit() for psd in psds] == [0, 0]
    for psd in psds:
        alone = cluster.processes.cluster(1, "--data-dir", psd.data)
        assert alone.json("get", "w")[0] == 7


def test_both_psds_that_are_told_to_stop_at_once_have_saved_everything(pairs):
    cluster = pairs(disks=True)
    [psds] = cluster.await_sync()
    counters = Counters(cluster)
    counters.run(7)
    counters.complete()
    for psd in psds:
        psd.process.send_signal(signal.SIGTERM)
    assert [psd.await_exit() for psd in psds] == [0, 0]
    assert cluster.start().json("get", "w")[0] == 7


def test_a_config_files_variables_are_declared_and_outlast_a_takeover(pairs, tmp_path):
    (tmp_path / "psd.conf").write_text("[variable w]\nshape = 2\ninit = constant(val=3)\n")
    cluster = pairs(1, "--config", "psd.conf")
    cluster.psctl("assign", "w", [4, 5])
    [[primary, standby]] = cluster.await_sync()
    with (tmp_path / "psd.conf").open("a") as config:
        config.write("[variable added]\nshape = 1\n")
    standby.stop()
    standby.start()
    cluster.await_sync()
    primary.kill()
    assert cluster.json("get", "w") == [4, 5]
    until(lambda: len(cluster.json("ls")) == 2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shard", "1/2"], "the partner is shard 1/2"),
        (["--cluster", "other"], "differ in --etcd or --cluster"),
        (["--data-dir", "disk"], "only one of the two psds has a --data-dir"),
    ],
)
def test_two_psds_that_cannot_be_a_pair_say_why(processes, etcd, flags, words):
    [[one, other]] = Pairs(processes, etcd=etcd).psds
    one.start()
    other.start(*flags)
    until(lambda: words in (one.pair_status().get("trouble") or ""))


def test_a_second_cluster_cannot_be_promoted_into_the_key_of_the_first(processes, pairs, etcd):
    first = pairs()
    key = first.key()
    strangers = [Psd(processes, name) for name in ("one", "other")]
    second = Pairs(processes, etcd=etcd, psds=[strangers])
    for psd in strangers:
        psd.start()
    assert "a --cluster of its own" in second.psctl("promote", strangers[0].address, status=1).stderr
    assert first.key() == key


def test_a_standby_does_not_give_up_checkpoints_that_are_not_its_pairs(processes, pairs):
    cluster = pairs(disks=True)
    [[_, standby]] = cluster.await_sync()
    standby.stop()
    stranger = processes.cluster(1, "--data-dir", "strange")
    stranger.psctl("declare", "w", "--shape", 1)
    stranger.psctl("checkpoint")
    stranger.psctl("shutdown")
    stranger.shards[0].process.wait(TIMEOUT)
    standby.start("--data-dir", "strange")
    until(lambda: "not this pair's" in (cluster.json("status")[0]["pair"]["trouble"] or ""))
    assert cluster.json("status")[0]["standby"] is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--partner a:1,b:1", "one HOST:PORT"),
        ("--partner a:1 --listen 127.0.0.1:0", "a port of its own"),
        ("--partner a:1 --follow b:1", "is for a training shard"),
        ("--partner a:1 --etcd https://e:1", "needs --etcd-ca"),
        ("--partner a:1 --etcd e", "HOST:PORT"),
        ("--partner a:1 --takeover-after 0", "0.1 to 3600"),
    ],
)
def test_bad_settings_of_a_pair_are_refused(flags, words):
    assert words in run("psd", "--check-config", *flags.split(), status=2).stderr


def test_psctl_run_promotes_and_restarts_for_its_pairs_and_keeps_the_model(processes, tmp_path):
    command = [
        "run",
        "-s",
        2,
        "--standbys",
        "--data-dir",
        tmp_path / "model",
        "--",
        BUILD / "tests/counter",
        1,
    ]
    psctl = processes.start("psctl", *command)

    def order(line):
        print(line, file=psctl.stdin, flush=True)
        return psctl.stdout.readline().strip()

    def child(socket):
        found = subprocess.run(
            ["pgrep", "-P", str(psctl.pid), "-xf", f".*psd --listen=[^ ]*/{socket} .*"], capture_output=True
        )
        return int(found.stdout or 0)

    assert order("5") == "ok 5"
    victim = child("0a")
    assert order(f"10 {victim} 9") == "ok 15"
    until(lambda: child("0a") not in (0, victim))
    os.kill(victim := until(lambda: child("1a")), signal.SIGTERM)
    assert order("10") == "ok 25"
    until(lambda: child("1a") not in (0, victim))
    errors = psctl.communicate(timeout=TIMEOUT)[1]
    assert (psctl.returncode, errors.count("TAKES OVER")) == (0, 1), errors
    for directory in "model", "model.standby":
        assert processes.cluster(2, "--data-dir", directory).json("get", "w") == [25] * 300
    assert "give --standbys" in run("psctl", "run", "--data-dir", tmp_path / "model", "true", status=1).stderr
