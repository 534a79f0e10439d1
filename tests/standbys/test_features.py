"""What the other features have done survives a takeover."""

import json
import signal

import pytest
from support.counters import Counters
from support.following import model_of
from support.moving import is_stopped, stopping_at
from support.processes import TIMEOUT, slow
from support.waiting import until


def take_over(cluster):
    for primary, _ in cluster.await_sync():
        primary.kill()
        primary.start()


def do_everything(cluster, between):
    commands = [
        ["declare", "w", "--shape", 3, "--optimizer", "adam(lr=0.1)", "--init", "normal"],
        ["declare", "t", "--width", 2, "--optimizer", "adagrad(lr=0.5)", "--init", "uniform"],
        ["declare", "gone", "--shape", 1],
        ["send", "w", [1, 2, 3]],
        ["send", "t", "--ids", "1,2,3,4", [1, 2, 3, 4, 5, 6, 7, 8]],
        ["checkpoint", "first"],
        None,
        ["tune", "w", "lr=0.3"],
        ["send", "w", [3, 2, 1]],
        ["delete", "t", "--ids", 2],
        ["drop", "gone"],
        ["alter", "t", "--optimizer", "adam(lr=0.1)", "--max-rows", 100],
        ["checkpoint"],
        None,
        ["send", "t", "--ids", "1,5", [1, 1, 2, 2]],
        ["erase", "t", "--ids", 3],
        ["checkpoint"],
        None,
        ["send", "w", [1, 1, 1]],
        ["restore", "first"],
        None,
        ["send", "t", "--ids", "4,6", [1, 1, 2, 2]],
        ["send", "w", [1, 1, 1]],
    ]
    for command in commands:
        cluster.psctl(*command) if command else between(cluster)
        if not command or command is commands[-1]:
            yield (
                model_of(cluster, cluster.directory),
                cluster.json("ls"),
                [(each["id"], each["name"], each["step"]) for each in cluster.json("checkpoints")],
            )


@pytest.mark.slow
def test_a_pair_that_is_taken_over_between_commands_ends_as_a_plain_shard_does(processes, pairs, tmp_path):
    plain, paired = processes.cluster(2, "--data-dir", "plain"), pairs(2, disks=True)
    plain.directory = paired.directory = tmp_path
    assert list(do_everything(paired, take_over)) == list(do_everything(plain, lambda _: None))


def test_an_erased_id_leaves_the_disks_of_both_or_the_erasure_says_that_it_has_not(pairs):
    cluster, secret = pairs(disks=True), 0x1122334455667788
    [psds] = cluster.await_sync()
    cluster.psctl("declare", "t", "--width", 1)

    def holders():
        files = [path for psd in psds for path in psd.data.rglob("*.safetensors")]
        return sum(secret.to_bytes(8, "little") in path.read_bytes() for path in files)

    cluster.psctl("assign", "t", "--ids", f"1,{secret}", [1, 2])
    cluster.psctl("checkpoint")
    assert holders() == 2
    psds[1].kill()
    until(lambda: cluster.json("status")[0]["standby"] is None)
    assert "partner" in cluster.psctl("erase", "t", "--ids", secret, status=1).stderr
    psds[1].start()
    cluster.await_sync()
    cluster.psctl("erase", "t", "--ids", secret)
    assert holders() == 0


@pytest.mark.parametrize(
    "command, logged, rows",
    [
        (["alter", "t", "--optimizer=sgd(lr=2)"], "is altered to", [-1, 0, 1, 2]),
        (["erase", "t", "--ids=1,2,3"], "erased ", [1, 1, 1, 5]),
    ],
    ids=["alter", "erase"],
)
def test_a_change_whose_primary_dies_before_it_answers_is_done_again(processes, pairs, command, logged, rows):
    cluster = pairs(2)
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add")
    cluster.psctl("assign", "t", "--ids=1,2,3,4", [1, 2, 3, 4])
    _, doomed = cluster.await_sync()[1]
    doomed.stop()
    doomed.start(**stopping_at(logged))
    cluster.await_sync()
    cluster.psctl("switchover", "--shard=1")
    assert cluster.await_sync()[1][0] is doomed

    changing = processes.start("psctl", "--servers", cluster.servers, *command, PS_TIMEOUT=TIMEOUT)
    until(lambda: is_stopped(doomed))
    doomed.process.kill()
    assert changing.wait(TIMEOUT) == 0, changing.stderr.read()
    cluster.psctl("send", "t", "--ids=1,2,3,4", [1] * 4)
    assert cluster.json("prefetch", "t", "--ids=1,2,3,4") == rows


def test_a_standby_that_has_too_little_memory_says_so_and_the_primary_goes_on(pairs):
    cluster = pairs()
    [[_, standby]] = cluster.await_sync()
    standby.stop()
    standby.start("--memory", "8M")
    cluster.await_sync()
    counters = Counters(cluster)
    cluster.psctl("declare", "large", "--shape", 4_000_000, "--init", "normal")
    until(
        lambda: "cannot keep what the primary sends" in (cluster.json("status")[0]["pair"]["trouble"] or "")
    )
    assert counters.run(10) == 10


def test_gradients_that_accumulate_take_no_more_room_on_the_standby_than_their_sum(pairs):
    cluster = pairs(1, "--memory", "8M")
    [[primary, _]] = cluster.await_sync()
    assert Counters(cluster, burst=30_000).run(1, primary) == 30_000  # 22 MB before the kill
    primary.await_exit()


@pytest.mark.parametrize("how", [signal.SIGKILL, slow(signal.SIGTERM)])
def test_a_checkpoint_that_one_shard_has_saved_is_taken_again_when_the_other_is_taken_over(
    processes, pairs, how
):
    cluster = pairs(2, disks=True)
    [_, [primary, _]] = cluster.await_sync()
    cluster.psctl("declare", "w", "--shape", 20_000_000, "--init", "normal")
    for attempt in range(10):
        taking = processes.start("psctl", "--servers", cluster.servers, "--json", "checkpoint")
        until(lambda: any(primary.data.glob("*/*/*.partial")) or taking.poll() is not None)  # noqa: B023
        primary.stop(how)
        output, errors = taking.communicate(timeout=TIMEOUT)
        assert (taking.returncode, errors) == (0, "")
        if json.loads(output)["id"] > attempt + 1:
            return
        primary.start()
        [_, [primary, _]] = cluster.await_sync()
    raise AssertionError("no takeover fell into a save")


@pytest.mark.slow
@pytest.mark.parametrize("elastic", [0, 1])
def test_a_trainer_that_dies_around_a_takeover_is_found_lost(pairs, elastic):
    cluster = pairs()
    counters = Counters(cluster, 2, PS_LEASE=2, PS_ELASTIC=elastic, PS_MODE="async")
    counters.run(1)
    counters.trainers.pop().kill()
    take_over(cluster)
    if elastic:
        until(lambda: cluster.json("status")[0]["job"]["run"]["members"][1]["state"] == "lost")
        assert counters.run(1) == 3
    else:
        assert "rank 1 was lost" in until(lambda: cluster.json("status")[0]["job"]["last_failure"])
