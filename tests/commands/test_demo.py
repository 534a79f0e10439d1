"""The Fashion-MNIST example."""

import re

import pytest
from support.processes import BUILD, TIMEOUT, run

# A transport, and the number of lanes.
WAYS = [("shm", 1), ("grpc", 4), ("tcp", 4), ("tcp", 1), ("grpc", 1), ("shm", 4)]


def test_two_trainers_reach_86_percent_through_two_shards():
    done = run("psctl", "run", "-n", 2, "-s", 2, "--", BUILD / "fashion-mnist")
    word, accuracy = done.stdout.splitlines()[-1].split()
    assert word == "accuracy"
    assert float(accuracy) >= 0.86


def train(processes, n_shards, way, *flags):
    """Returns the cluster once two trainers have trained on it, their accuracy, and the bytes of one."""
    cluster = processes.cluster(n_shards)
    variables = dict(PS_SERVERS=cluster.servers, PS_TRAINERS=2, PS_TRANSPORTS=way[0], PS_LANES=way[1])
    trainers = [processes.start("fashion-mnist", *flags, PS_RANK=rank, **variables) for rank in range(2)]
    outputs = [trainer.communicate(timeout=TIMEOUT) for trainer in trainers]
    assert [trainer.returncode for trainer in trainers] == [0, 0], outputs
    report = re.search(rf"moved (\d+) bytes over {way[0]}\naccuracy (\S+)\n$", outputs[0][0])
    assert report, outputs
    return cluster, float(report[2]), int(report[1])


def weights(cluster):
    """As text, whose numbers read back to the same bits."""
    return tuple(cluster.psctl("get", name).stdout for name in ("b1", "b2", "w1", "w2"))


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 5])
@pytest.mark.parametrize("decay", [False, True])
def test_the_weights_have_the_same_bits_on_1_2_and_3_shards_however_they_travel(processes, epochs, decay):
    last_rate = 2e-3 / (epochs * (60000 // 128)) if decay else 1e-3
    models = set()
    for n_shards, way in zip((1, 2, 3), WAYS[3:] if decay else WAYS[:3], strict=True):
        cluster, accuracy, _ = train(processes, n_shards, way, "--epochs", epochs, *["--decay"] * decay)
        assert accuracy > 0.8
        variables = cluster.json("ls")
        assert [variable["name"] for variable in variables] == ["b1", "b2", "w1", "w2"]
        assert all(f"(lr={last_rate:g}," in variable["optimizer"] for variable in variables)
        models.add(weights(cluster))
    assert len(models) == 1


@pytest.mark.slow
def test_the_weights_have_the_same_bits_over_every_transport_in_1_and_4_lanes(processes):
    assert len({weights(train(processes, 2, way)[0]) for way in WAYS}) == 1


@pytest.mark.slow
def test_bfloat16_moves_half_the_bytes_and_reaches_86_percent(processes):
    _, _, wide = train(processes, 2, WAYS[0])
    _, accuracy, narrow = train(processes, 2, WAYS[0], "--bfloat16")
    assert accuracy >= 0.86
    assert 0.5 <= narrow / wide < 0.505
