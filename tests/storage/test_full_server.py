"""A checkpoint on a server that is 90% full delays the writes that need copies, and harms nothing else."""

import os
import select
import signal

import numpy as np
import pytest
from support.guarded import Caller, await_line
from support.notifying import Manager
from support.preloading import preload
from support.processes import TIMEOUT, Cluster, suspend
from support.scraping import WITH_METRICS, Page
from support.stock import floats, pb
from support.waiting import until

MIB = 1 << 20
BUDGET = 160 * MIB
N_ELEMENTS, N_ROWS = 10 << 20, 40_000  # 40 and 10 MiB, of which a sixth can be copied
WAITS, COPIED = "psd_checkpoint_write_waits_total", "psd_checkpoint_copied_bytes_total"
LEASE = 2


class FullServer:
    """Its disk stands still, but for one write for each byte that is put into its pipe."""

    def __init__(self, processes, directory):
        self.processes, self.directory = processes, directory
        os.mkfifo(directory / "pipe")
        disk = preload("service/slow_disk")
        self.manager = Manager(directory / "n")
        flags = "--data-dir=data", "--memory", BUDGET, "--threads=2", *WITH_METRICS
        self.shard = processes.shard(*flags, DISK_PIPE=directory / "pipe", **disk, **self.manager.watching)
        self.cluster = Cluster([self.shard])

    def metric(self, name, **labels):
        return Page(self.shard)(name, **labels)

    def fill(self):
        n_elements = int(0.9 * BUDGET - self.metric("psd_memory_used_bytes")) // 4
        self.cluster.psctl("--job=ballast", "declare", "b", "--shape", n_elements)
        assert 0.9 <= self.metric("psd_memory_used_bytes") / BUDGET < 0.91

    def begin_checkpoint(self):
        """Returns once the snapshot is taken."""
        self.saver = self.processes.start("psctl", "--servers", self.shard.address, "checkpoint")
        until(lambda: list(self.directory.glob("data/default/*/0*")))

    def finish_checkpoint(self):
        with open(self.directory / "pipe", "r+b", buffering=0) as disk:
            disk.write(bytes(60000))
            assert self.saver.wait(TIMEOUT) == 0, self.saver.stderr.read()

    def check_saved(self, stock, value):
        self.shard.stop(signal.SIGKILL)
        self.shard.start()
        assert np.all(np.array(stock(self.shard).get("w")) == value)


@pytest.fixture
def full(processes, tmp_path):
    server = FullServer(processes, tmp_path)
    with server.manager.socket:
        yield server
        if server.shard.process.returncode is None:
            server.shard.stop(signal.SIGKILL)  # its disk would never let it save


def start_trainer(full, **variables):
    return full.processes.start(
        "tests/storage/overwriter",
        N_ELEMENTS,
        N_ROWS,
        PS_SERVERS=full.shard.address,
        PS_TIMEOUT=TIMEOUT,
        **variables,
    )


def begin_step(trainer):
    print(file=trainer.stdin, flush=True)


def end_step(trainer, step):
    assert trainer.stdout.readline() == f"{step}\n"


def complete(trainer):
    assert trainer.communicate(timeout=TIMEOUT) == ("", "") and trainer.returncode == 0


@pytest.mark.parametrize(
    ("mode", "transport", "lanes"),
    [
        ("sync", "shm", 1),
        pytest.param("async", "shm", 1, marks=pytest.mark.slow),
        pytest.param("async", "grpc", 2, marks=pytest.mark.slow),
        pytest.param("async", "tcp", 1, marks=pytest.mark.slow),
    ],
)
def test_while_the_disk_stands_still_only_writes_wait_and_none_fails(full, stock, mode, transport, lanes):
    trainer = start_trainer(full, PS_MODE=mode, PS_TRANSPORTS=transport, PS_LANES=lanes, PS_LEASE=LEASE)
    begin_step(trainer)
    end_step(trainer, 1)
    full.fill()
    other = Caller(full.processes, full.shard.address, PS_JOB="other")
    other.do("connect declare")

    full.begin_checkpoint()
    begin_step(trainer)
    until(lambda: full.metric(WAITS))
    full.manager.backlog()
    for turn in range(1, int(1.5 * LEASE / full.manager.interval)):  # for longer than the trainer's lease
        assert full.manager.until("WATCHDOG")
        assert other.do("send send_rows step get") == -turn
    assert len(full.cluster.json("status")) == 1
    assert not select.select([trainer.stdout], [], [], 0)[0]
    assert 4 * MIB < full.metric("psd_memory_class_bytes", **{"class": "copies"}) < 0.06 * BUDGET
    assert full.metric("psd_memory_used_bytes") < BUDGET + 20 * MIB  # calls that wait have 16 more

    full.finish_checkpoint()
    end_step(trainer, 2)
    complete(trainer)
    other.do("complete")
    other.close()
    assert full.metric("psd_memory_class_bytes", **{"class": "copies"}) == 0
    assert not any(Page(full.shard).by("operation", "psd_call_errors_total").values())
    full.check_saved(stock, 1)
    assert "stuck" not in full.shard.log


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_training_that_makes_new_rows_goes_on_through_a_checkpoint_on_a_slow_disk(full, stock, mode):
    trainer = start_trainer(full, PS_MODE=mode)
    begin_step(trainer)
    end_step(trainer, step := 1)
    full.fill()
    full.begin_checkpoint()
    with open(full.directory / "pipe", "r+b", buffering=0) as disk:
        while full.saver.poll() is None:
            begin_step(trainer)
            while True:
                if full.metric(WAITS):  # the disk is slower than the trainer, however slow that is
                    disk.write(bytes(2))
                if select.select([trainer.stdout], [], [], 0.005)[0]:
                    break
            end_step(trainer, step := step + 1)
    assert full.saver.returncode == 0
    assert full.metric(WAITS) > 0 and full.metric(COPIED) > 8 * MIB
    complete(trainer)
    full.check_saved(stock, 1)


def spend_the_share_of_copies(full, client):
    """Returns a gradient of ones for `w`. A write that needs another copy waits from now on."""
    client.declare("w", shape=[N_ELEMENTS // 2], optimizer="add")
    client.declare("v", shape=[N_ELEMENTS // 4], optimizer="add")
    full.fill()
    full.begin_checkpoint()
    client.send("v", np.ones(N_ELEMENTS // 4))
    return floats(np.ones(N_ELEMENTS // 2))


def test_a_new_variable_waits_for_the_copies_that_lie_in_its_memory(full, stock):
    client = stock(full.shard)
    spend_the_share_of_copies(full, client)
    other = stock(full.shard, job="other")
    other.declare("small", shape=[1000])
    large = other.start("Declare", definition=pb.Definition(name="large", shape=[3 * MIB]))
    until(lambda: full.metric("psd_parked_calls"))
    assert not large.done() and full.metric("psd_memory_used_bytes") <= BUDGET
    full.finish_checkpoint()
    assert large.result().created


def test_a_stop_gives_up_the_checkpoint_that_is_being_written(full, stock):
    spend_the_share_of_copies(full, stock(full.shard))
    full.shard.process.terminate()
    assert "shutting down" in full.saver.communicate(timeout=TIMEOUT)[1]
    with open(full.directory / "pipe", "r+b", buffering=0) as disk:
        disk.write(bytes(60000))
        await_line(full.shard, "checkpoint 1: it was given up")
        assert full.shard.process.wait(TIMEOUT) == 0
    full.shard.start()
    assert np.all(np.array(stock(full.shard).get("v")) == 1)


def test_a_checkpoint_whose_job_is_dropped_says_so(full, stock):
    stock(full.shard).declare("w", shape=[MIB])
    full.begin_checkpoint()
    dropper = full.processes.start("psctl", "--servers", full.shard.address, "drop", "--all")
    until(lambda: full.metric("psd_parked_calls") == 2)
    suspend(full.saver)
    with open(full.directory / "pipe", "r+b", buffering=0) as disk:
        disk.write(bytes(60000))
        assert dropper.wait(TIMEOUT) == 0
    full.saver.send_signal(signal.SIGCONT)
    assert "the job was dropped" in full.saver.communicate(timeout=TIMEOUT)[1]


def test_unary_writes_wait_and_are_applied_once(full, stock):
    client = stock(full.shard)
    ones = spend_the_share_of_copies(full, client)
    sends = [client.start("Send", name="w", values=ones) for _ in range(2)]
    until(lambda: full.metric(WAITS))
    assert len(full.cluster.json("status")) == 1
    assert not any(send.done() for send in sends)
    full.finish_checkpoint()
    for send in sends:
        send.result()
    assert np.all(np.array(client.get("w")) == 2)
    full.check_saved(stock, 0)


@pytest.mark.slow
def test_a_unary_send_that_needs_more_copies_than_fit_is_applied_whole_and_once(full, stock):
    client = stock(full.shard)
    client.declare("w", shape=[N_ELEMENTS], optimizer="add")
    full.fill()
    full.begin_checkpoint()
    for _ in range(2):
        client.send("w", np.ones(N_ELEMENTS), request_id="only")
    assert full.metric(COPIED) > 0.1 * BUDGET
    assert np.all(np.array(client.get("w")) == 1)
    full.finish_checkpoint()
    full.check_saved(stock, 0)


def test_a_unary_trainer_keeps_its_lease_while_its_send_is_left_unread(full, stock):
    client = stock(full.shard)
    ones = spend_the_share_of_copies(full, client)
    parked = client.start("Send", name="w", values=ones)
    until(lambda: full.metric("psd_memory_class_bytes", **{"class": "delayed_calls"}) > 16 * MIB)
    other = stock(
        full.shard, job="other", trainer=pb.Trainer(rules=pb.Rules(trainers=1, mode="async", lease=LEASE))
    )
    other.declare("x", shape=[1], optimizer="add")
    unread = other.start("Send", name="x", values=floats([1]))
    for _ in range(int(1.5 * LEASE / full.manager.interval)):
        assert full.manager.until("WATCHDOG")
    assert not unread.done()
    full.finish_checkpoint()
    parked.result(), unread.result()
    assert other.get("x") == [1]
