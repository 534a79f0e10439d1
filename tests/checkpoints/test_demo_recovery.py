"""The sync Fashion-MNIST example, while one of its three shards is killed and started again."""

import signal

import pytest
from support.processes import TIMEOUT
from support.waiting import until

LAYERS = ("w1", "b1", "w2", "b2")
STEPS_PER_EPOCH = 60000 // 128


def train(processes, epochs, recovery=None, victims=()):
    """Returns the accuracy, and the weights as text whose numbers read back to the same bits."""
    cluster = processes.cluster(3, "--data-dir", f"{recovery}-{{}}")
    flags = ["--epochs", epochs, *(["--recover", recovery] if recovery else [])]
    variables = {"PS_SERVERS": cluster.servers, "PS_TRAINERS": 2}
    if recovery:
        variables["PS_CHECKPOINT_STEPS"] = 50
    trainers = [processes.start("fashion-mnist", *flags, PS_RANK=rank, **variables) for rank in range(2)]

    def has_reached(step):
        assert all(trainer.poll() is None for trainer in trainers), [
            trainer.communicate(timeout=TIMEOUT) for trainer in trainers
        ]
        return all(shard["job"] and shard["job"]["step"] >= step for shard in cluster.json("status"))

    for number, victim in enumerate(victims, 1):
        goal = epochs * STEPS_PER_EPOCH * number // (len(victims) + 2)
        until(lambda goal=goal: has_reached(goal) and cluster.json("checkpoints"))
        cluster.shards[victim].stop(signal.SIGKILL)
        cluster.shards[victim].start()

    outputs = [trainer.communicate(timeout=TIMEOUT) for trainer in trainers]
    assert [trainer.returncode for trainer in trainers] == [0, 0], outputs
    assert all(("recovering" in errors) == bool(victims) for _, errors in outputs), outputs
    assert [shard["job"]["step"] for shard in cluster.json("status")] == [epochs * STEPS_PER_EPOCH] * 3
    accuracy = float(outputs[0][0].splitlines()[-1].removeprefix("accuracy "))
    return accuracy, [cluster.psctl("get", name).stdout for name in LAYERS]


@pytest.mark.slow
def test_a_run_that_continues_after_a_shard_was_killed_reaches_86_percent(processes):
    accuracy, _ = train(processes, 5, "continue", [1])
    assert accuracy >= 0.86


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "victims"), [(1, [1]), (5, [0, 1, 2, 0])], ids=["once", "often"])
def test_a_run_that_rolls_back_ends_with_the_bits_of_an_undisturbed_one(processes, epochs, victims):
    _, calm = train(processes, epochs)
    _, rough = train(processes, epochs, "roll-back", victims)
    assert [ours == theirs for ours, theirs in zip(rough, calm, strict=True)] == [True] * len(LAYERS)
