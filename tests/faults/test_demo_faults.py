"""The Fashion-MNIST example, while its connections are cut and its trainers are killed or stopped."""

import signal
import time

import pytest
from support.processes import SANITIZED, TIMEOUT

LAYERS = ("w1", "b1", "w2", "b2")
STEPS_PER_EPOCH = 60000 // 128
LEASE = 10 if SANITIZED else 2
GRACE = 8  # for a busy machine
LOST = f"rank 1 was lost: it was silent for its lease of {LEASE} s"

slow = pytest.mark.slow
by_signal = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])


class Demo:
    """The example's trainers, on two shards of their own."""

    def __init__(self, processes, n_trainers, epochs, **variables):
        self.processes, self.epochs = processes, epochs
        self.cluster = processes.cluster(2)
        self.variables = {"PS_SERVERS": self.cluster.servers, "PS_TRAINERS": n_trainers} | variables
        self.trainers = [None] * n_trainers

    def start(self, *ranks):
        for rank in ranks or range(len(self.trainers)):
            self.trainers[rank] = self.processes.start(
                "fashion-mnist", "--epochs", self.epochs, PS_RANK=rank, **self.variables
            )

    def wait_until(self, holds):
        """Until that is true of the job on every shard. Returns the lowest of their steps."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            jobs = [shard["job"] for shard in self.cluster.json("status")]
            if all(job and holds(job) for job in jobs):
                return min(job["step"] for job in jobs)
            assert time.monotonic() < deadline, jobs
            time.sleep(0.02)

    def wait_for_step(self, step):
        return self.wait_until(lambda job: job["step"] >= step)

    def wait_for_state(self, rank, state):
        return self.wait_until(lambda job: job["run"] and job["run"]["members"][rank]["state"] == state)

    def finish(self):
        """Returns the accuracy."""
        outputs = [trainer.communicate(timeout=TIMEOUT) for trainer in self.trainers]
        assert [trainer.returncode for trainer in self.trainers] == [0] * len(self.trainers), outputs
        steps = [shard["job"]["step"] for shard in self.cluster.json("status")]
        assert steps == [self.epochs * STEPS_PER_EPOCH] * 2
        word, accuracy = outputs[0][0].splitlines()[-1].split()
        assert word == "accuracy"
        return float(accuracy)

    def weights(self):
        """As text, whose numbers read back to the same bits."""
        return [self.cluster.psctl("get", name).stdout for name in LAYERS]


@slow
@pytest.mark.parametrize("epochs", [1, 5])
@pytest.mark.parametrize("transports", ["grpc", "tcp", "tcp,grpc"])
def test_cutting_every_connection_every_200_ms_changes_no_bit(processes, epochs, transports):
    calm = Demo(processes, 2, epochs)
    calm.start()
    accuracy = calm.finish()

    rough = Demo(processes, 2, epochs, PS_TRANSPORTS=transports)
    cutters = [
        processes.start("tests/faults/cutter", shard["address"], transports, shard["tcp_port"])
        for shard in rough.cluster.json("status")
    ]
    rough.variables["PS_SERVERS"] = ",".join(cutter.stdout.readline().strip() for cutter in cutters)
    rough.start()
    assert rough.finish() == accuracy
    for cutter in cutters:
        assert int(cutter.communicate(timeout=TIMEOUT)[0]) >= 4 * epochs
    same = [ours == theirs for ours, theirs in zip(rough.weights(), calm.weights(), strict=True)]
    assert same == [True] * len(LAYERS)


def fail_and_start_again(demo, how):
    demo.start()
    demo.wait_for_step(50)
    demo.trainers[1].send_signal(how)
    began = time.monotonic()
    for rank in (0, 2):
        assert LOST in demo.trainers[rank].communicate(timeout=TIMEOUT)[1]
        assert demo.trainers[rank].returncode == 1
    assert time.monotonic() - began < LEASE + GRACE
    step = demo.wait_until(lambda job: job["last_failure"] == LOST)
    demo.trainers[1].kill()
    demo.start()
    return step


def go_on_and_rejoin(demo, how):
    demo.start()
    demo.wait_for_step(50)
    demo.trainers[1].send_signal(how)
    began = time.monotonic()
    step = demo.wait_for_state(1, "lost")
    assert time.monotonic() - began < LEASE + GRACE
    demo.wait_for_step(step + 20)
    if how == signal.SIGSTOP:
        demo.trainers[1].send_signal(signal.SIGCONT)
        assert "lease" in demo.trainers[1].communicate(timeout=TIMEOUT)[1]
        assert demo.trainers[1].returncode == 1
    demo.start(1)
    return demo.wait_for_state(1, "active")


@slow
@by_signal
def test_the_others_learn_which_trainer_was_lost_and_a_new_run_carries_on(processes, how):
    demo = Demo(processes, 3, 1000, PS_LEASE=LEASE)
    step = fail_and_start_again(demo, how)
    assert demo.wait_for_state(1, "active") >= step
    demo.wait_for_step(step + 20)


@slow
@by_signal
def test_an_elastic_run_goes_on_and_the_lost_trainer_rejoins(processes, how):
    demo = Demo(processes, 3, 1000, PS_LEASE=LEASE, PS_ELASTIC=1)
    step = go_on_and_rejoin(demo, how)
    demo.wait_until(lambda job: min(member["step"] for member in job["run"]["members"]) >= step + 20)


@slow
@by_signal
def test_a_run_that_failed_and_was_started_again_reaches_86_percent(processes, how):
    demo = Demo(processes, 3, 5, PS_LEASE=LEASE)
    fail_and_start_again(demo, how)
    assert demo.finish() >= 0.86


@slow
@by_signal
def test_an_elastic_run_that_lost_and_regained_a_trainer_reaches_86_percent(processes, how):
    demo = Demo(processes, 3, 5, PS_LEASE=LEASE, PS_ELASTIC=1)
    go_on_and_rejoin(demo, how)
    assert demo.finish() >= 0.86
