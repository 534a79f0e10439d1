"""What psctl status shows of a run that is held up, and faults asked for through the environment."""

import re
import time

from support.processes import TIMEOUT


class Puppet:
    def __init__(self, processes, cluster, rank, n_trainers, **variables):
        self.process = processes.start(
            "tests/faults/puppet",
            PS_SERVERS=cluster.servers,
            PS_RANK=rank,
            PS_TRAINERS=n_trainers,
            **variables,
        )
        assert self.outcome() == "PS_OK"

    def begin(self, command):
        print(command, file=self.process.stdin, flush=True)

    def outcome(self):
        return self.process.stdout.readline().strip()

    def step(self, times=1):
        for _ in range(times):
            self.begin("step")
            assert self.outcome() == "PS_OK"


def members(cluster, *keys):
    """For each shard, those fields of each trainer."""
    return [
        [tuple(member[key] for key in keys) for member in shard["job"]["run"]["members"]]
        for shard in cluster.json("status")
    ]


def rows(cluster):
    """The trainers' lines of the text, without the time for which each has been silent."""
    lines = re.findall(r"^ +\d+ .*", cluster.psctl("status").stdout, re.MULTILINE)
    return [" ".join(re.sub(r"[\d.]+ s\b", "", line).split()) for line in lines]


def test_status_shows_who_holds_up_a_sync_step(processes):
    cluster = processes.cluster(2)
    trainers = [Puppet(processes, cluster, rank, 3) for rank in range(3)]
    for trainer in trainers * 2 + trainers[1:2]:
        trainer.step()
    assert members(cluster, "rank", "step", "waits_for") == [[(0, 2, []), (1, 3, [0, 2]), (2, 2, [])]] * 2
    assert rows(cluster) == ["0 active 2", "1 active 3 ranks 0 and 2 to take a step", "2 active 2"] * 2

    trainers[0].step()
    trainers[2].step()
    assert members(cluster, "step", "waits_for") == [[(3, [])] * 3] * 2


def test_status_shows_who_holds_up_a_barrier_and_who_has_not_come(processes):
    cluster = processes.cluster(2)
    trainers = [Puppet(processes, cluster, rank, 3) for rank in range(2)]
    trainers[0].begin("barrier")
    deadline = time.monotonic() + TIMEOUT
    while members(cluster, "barriers") != [[(1,), (0,), (0,)]] * 2:
        assert time.monotonic() < deadline
    assert (
        members(cluster, "state", "waits_for") == [[("active", [1, 2]), ("active", []), ("expected", [])]] * 2
    )
    assert (
        rows(cluster) == ["0 active 0 ranks 1 and 2 to reach the barrier", "1 active 0", "2 expected 0"] * 2
    )


def test_status_blames_only_those_beyond_the_staleness_bound(processes):
    cluster = processes.cluster()
    trainers = [Puppet(processes, cluster, rank, 3, PS_MODE="stale:2") for rank in range(3)]
    for trainer, n_steps in zip(trainers, (5, 3, 1), strict=True):
        trainer.step(n_steps)
    assert members(cluster, "step", "waits_for") == [[(5, [2]), (3, []), (1, [])]]


def test_status_names_for_each_stale_trainer_the_ranks_that_it_waits_for_itself(processes):
    cluster = processes.cluster()
    trainers = [Puppet(processes, cluster, rank, 3, PS_MODE="stale:1") for rank in range(3)]
    for trainer, n_steps in zip(trainers, (6, 3, 0), strict=True):
        trainer.step(n_steps)
    assert members(cluster, "step", "waits_for") == [[(6, [1, 2]), (3, [2]), (0, [])]]
    assert rows(cluster)[1] == "1 active 3 rank 2 to take a step"


def test_status_shows_completed_and_lost_trainers(processes):
    cluster = processes.cluster(2)
    trainers = [Puppet(processes, cluster, rank, 3, PS_ELASTIC=1, PS_LEASE=2) for rank in range(3)]
    assert trainers[1].process.communicate(timeout=TIMEOUT)[0].strip() == "PS_OK"
    trainers[2].process.kill()
    trainers[0].step(2)  # the second waits until the first is applied
    assert rows(cluster) == ["0 active 2", "1 completed 0", "2 lost 0"] * 2


def test_faults_in_the_environment_reach_the_caller_with_resends_off(processes):
    cluster = processes.cluster()
    trainer = Puppet(processes, cluster, 0, 1, PS_FAULTS="barrier:fail=1", PS_RESEND=0)
    trainer.step()
    trainer.begin("barrier")
    assert re.fullmatch("PS_INJECTED barrier on shard 0 .*injected fault.*", trainer.outcome())
    assert members(cluster, "step", "barriers") == [[(1, 0)]]


def test_bad_faults_in_the_environment_are_refused(processes):
    cluster = processes.cluster()
    trainer = processes.start("tests/faults/puppet", PS_SERVERS=cluster.servers, PS_FAULTS="step:delay=-1")
    assert trainer.communicate(timeout=TIMEOUT)[0].startswith("PS_INVALID PS_FAULTS: a delay is 0 to")
