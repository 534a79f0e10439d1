"""The Fashion-MNIST example."""

import pytest
from support.processes import BUILD, TIMEOUT, run


def test_two_trainers_reach_86_percent_through_two_shards():
    done = run("psctl", "run", "-n", 2, "-s", 2, "--", BUILD / "fashion-mnist")
    word, accuracy = done.stdout.splitlines()[-1].split()
    assert word == "accuracy"
    assert float(accuracy) >= 0.86


def train(processes, n_shards, *flags):
    """Returns the cluster once two trainers have trained on it, and their accuracy."""
    cluster = processes.cluster(n_shards)
    trainers = [
        processes.start("fashion-mnist", *flags, PS_SERVERS=cluster.servers, PS_RANK=rank, PS_TRAINERS=2)
        for rank in range(2)
    ]
    outputs = [trainer.communicate(timeout=TIMEOUT) for trainer in trainers]
    assert [trainer.returncode for trainer in trainers] == [0, 0], outputs
    return cluster, float(outputs[0][0].split()[-1])


@pytest.mark.parametrize("epochs", [1, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("decay", [False, True])
def test_the_weights_have_the_same_bits_on_1_2_and_3_shards(processes, epochs, decay):
    last_rate = 2e-3 / (epochs * (60000 // 128)) if decay else 1e-3
    models = set()
    for n_shards in 1, 2, 3:
        cluster, accuracy = train(processes, n_shards, "--epochs", epochs, *["--decay"] * decay)
        assert accuracy > 0.8
        variables = cluster.json("ls")
        assert [variable["name"] for variable in variables] == ["b1", "b2", "w1", "w2"]
        assert all(f"(lr={last_rate:g}," in variable["optimizer"] for variable in variables)
        models.add(tuple(cluster.psctl("get", variable["name"]).stdout for variable in variables))
    assert len(models) == 1
