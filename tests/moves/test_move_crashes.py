"""psctl, a giver, a receiver or shard 0 is killed in each phase of a move."""

import shutil
import signal

import numpy as np
import pytest
from support.counters import Counters
from support.filling import check_whole, fill, rows_of, scanned
from support.moving import stopping_at
from support.processes import TIMEOUT, slow, suspend
from support.waiting import until

N_ROWS = 3000
UNDECIDED = [
    "beginning",
    "copying rows",
    "taking a checkpoint under the old map",
    "catching up",
    "naming a step",
    "waiting for the jobs",
    "pausing",
    "passing on the rest",
    "waiting for the standbys",
]
DECIDED = ["deciding", "switching", "taking a checkpoint under the new map", "storing the map"]
FINAL = "dropping the rows"
ONLY_OF_FIRST = [
    "taking a checkpoint under the old map",
    "deciding",
    "taking a checkpoint under the new map",
    "storing the map",
]
# From 3 shards to so many, this shard is killed.
VICTIMS = {
    "giver": (4, 1),
    "new": (4, 3),
    "first": (4, 0),
    "removed": (2, 2),
    "receiver": (2, 1),
    "first-receiver": (2, 0),
}


def cases(*quick):
    """Each victim in each phase. One of shard 0's own phases is watched there."""
    for victim in VICTIMS:
        for phase in [*UNDECIDED, *DECIDED, FINAL]:
            yield (victim, phase) if (victim, phase) in quick else slow(victim, phase)


def stop_in(shards, victim, phase, **options):
    """Returns the cluster, and the shard that will stop itself."""
    watched = 0 if phase in ONLY_OF_FIRST else VICTIMS[victim][1]
    return shards(3, variables={watched: stopping_at(f"move: {phase}")}, **options), watched


def crash_in_move(cluster, n_after, watched, victim):
    """Kills the psd once the watched shard has stopped, and restarts it. Returns psctl, and the outcome."""
    psctl = cluster.begin_reshard(n_after)
    stopped = cluster.await_stop(watched)
    assert (stopped is victim) == (victim in cluster.psds[watched])
    cluster.kill_stopped(victim)
    if stopped is not victim:
        stopped.process.send_signal(signal.SIGCONT)
    victim.start()

    n_shards = cluster.await_outcome()
    assert psctl.wait(TIMEOUT) == (0 if n_shards == n_after else 1), psctl.stderr.read()
    return psctl, n_shards


@pytest.mark.parametrize(
    "phase",
    [
        phase if phase in ("copying rows", "switching") else slow(phase)
        for phase in [*UNDECIDED[1:], *DECIDED, FINAL]
    ],
)
def test_the_shards_finish_a_move_whose_psctl_is_killed(shards, connect, phase):
    cluster, _ = stop_in(shards, "first", phase, disks=True)
    table, counters = fill(connect(cluster), N_ROWS), Counters(cluster, n_trainers=2, mail=True)
    counters.run(1)
    counters.begin()
    psctl = cluster.begin_reshard(4)
    stopped = cluster.await_stop(0)
    psctl.kill()
    assert psctl.wait() == -signal.SIGKILL
    stopped.process.send_signal(signal.SIGCONT)
    assert cluster.await_outcome() == 4
    counters.end()
    check_whole(table, N_ROWS)


@pytest.mark.parametrize(
    ("victim", "phase"),
    cases(("new", "switching")),
)
def test_with_standbys_training_goes_on_and_the_move_is_finished_or_undone(shards, connect, victim, phase):
    (n_after, shard), (cluster, watched) = (
        VICTIMS[victim],
        stop_in(shards, victim, phase, disks=True, paired=True),
    )
    table = fill(connect(cluster), N_ROWS)
    counters = Counters(cluster, n_trainers=2, mail=True, large=True)
    counters.run(1)
    counters.begin()
    cluster.add(n_after)
    primary = cluster.primary(shard)
    psctl, n_shards = crash_in_move(cluster, n_after, watched, primary)
    if watched == shard:
        assert n_shards == (3 if phase in [*UNDECIDED, "deciding"] else n_after)
    assert counters.end() > 2
    check_whole(table, N_ROWS)


@pytest.mark.parametrize(
    ("victim", "phase"),
    cases(
        ("giver", "taking a checkpoint under the new map"),
        ("first", "storing the map"),
        ("removed", FINAL),
    ),
)
def test_without_standbys_the_cluster_comes_back_whole_under_one_map(shards, connect, victim, phase):
    (n_after, shard), (cluster, watched) = VICTIMS[victim], stop_in(shards, victim, phase, disks=True)
    client = connect(cluster)
    fill(client, N_ROWS)
    counters = Counters(cluster, n_trainers=2, large=True)
    saved = counters.run(2)
    cluster.psctl("checkpoint")
    table = fill(client, N_ROWS, first=N_ROWS)  # that a crash may lose
    counters.begin()
    cluster.add(n_after)
    [killed] = cluster.psds[shard]
    psctl, n_shards = crash_in_move(cluster, n_after, watched, killed)
    if phase in DECIDED[1:] and n_shards == 3:
        assert "BACK AT THEIR LAST CHECKPOINTS" in psctl.stderr.read()
    is_final = phase == FINAL or (phase == "storing the map" and shard)
    if (victim, phase) != ("removed", "taking a checkpoint under the new map"):  # that needs no removed shard
        assert n_shards == (n_after if is_final else 3)
    for index, [psd] in enumerate(cluster.psds[:n_shards]):
        if psd is killed and phase == "beginning":  # it had stored nothing of the move
            continue
        words = f"{index} of {n_shards}, by map"
        until(lambda psd=psd, words=words: psd.log.rpartition(": this is shard ")[2].startswith(words))

    if shard >= n_shards and phase in [*UNDECIDED, FINAL]:  # the shard is none of theirs, so nothing is lost
        assert counters.end() >= saved
        return check_whole(table, 2 * N_ROWS)
    for trainer in counters.trainers:
        trainer.kill()
    ids = scanned(connect(cluster).open("rows"))
    assert len(np.unique(ids)) == len(ids) and np.array_equal(ids[:N_ROWS], np.arange(N_ROWS))
    assert len(ids) == 2 * N_ROWS or (phase in UNDECIDED[:3] and len(ids) > 1.6 * N_ROWS)
    assert np.array_equal(connect(cluster).open("rows").prefetch(ids).result(), rows_of(ids))
    cluster.psctl("restore")
    assert Counters(cluster, n_trainers=2, large=True).run(1) >= saved + 2


@pytest.mark.slow
def test_a_hint_and_a_read_that_a_removed_shard_never_answers_go_to_the_new_owner(shards, connect):
    cluster = shards(2, "--spill-dir=spill", variables={1: stopping_at("move: switching")})
    table, ids = fill(connect(cluster), N_ROWS, cache_bytes=16 << 20), np.arange(N_ROWS)
    psctl = cluster.begin_reshard(1)
    removed = cluster.await_stop(1)
    table.expect(ids)
    reading = table.prefetch(ids)
    cluster.kill_stopped(removed)
    assert np.array_equal(reading.result(), rows_of(ids))
    psctl.kill()


@pytest.mark.parametrize("phase", ["copying rows", "taking a checkpoint under the new map"])
def test_a_clean_stop_during_a_move_loses_nothing(shards, connect, phase):
    cluster = shards(2, disks=True, variables={0: stopping_at(f"move: {phase}")})
    fill(connect(cluster), N_ROWS)
    cluster.begin_reshard(3)
    stopped, [added] = cluster.await_stop(0), cluster.psds[2]
    if phase == "copying rows":  # without the new shard, the move gets no further until the stop has begun
        suspend(added.process)
        stopped.process.send_signal(signal.SIGCONT)
        stopped.process.terminate()
        until(lambda: "it is shutting down" in stopped.log)
        added.process.send_signal(signal.SIGCONT)
        assert stopped.await_exit() == 0, stopped.log
    else:
        stopped.stop()
    stopped.start()
    assert cluster.await_outcome() == (2 if phase == "copying rows" else 3)
    check_whole(connect(cluster).open("rows"), N_ROWS)


@pytest.mark.slow
def test_a_standby_that_is_added_with_the_old_flags_takes_over_under_the_new_map(shards, connect):
    cluster = shards(1, disks=True, paired=True)
    table = fill(connect(cluster), N_ROWS)
    cluster.reshard(2)
    for _ in range(2):
        primary = cluster.primary(0)
        primary.kill()
        shutil.rmtree(primary.data)
        primary.start()
        until(lambda: cluster.psctl("status", "--in-sync", status=None).returncode == 0)
        check_whole(table, N_ROWS)
    for psds in cluster.psds:
        for psd in psds:
            psd.kill()
    for psds in cluster.psds:
        for psd in psds:
            psd.start()
    check_whole(connect(cluster).open("rows"), N_ROWS)
