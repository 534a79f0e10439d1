"""The Fashion-MNIST example."""

from support.processes import BUILD, run


def test_two_trainers_reach_86_percent_through_two_shards():
    done = run("psctl", "run", "-n", 2, "-s", 2, "--", BUILD / "fashion-mnist")
    word, accuracy = done.stdout.splitlines()[-1].split()
    assert word == "accuracy"
    assert float(accuracy) >= 0.86
