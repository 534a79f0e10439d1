"""When a large gradient leaves, and how far it runs ahead of its shard."""

import os
import signal

import numpy as np
import pytest
from support.waiting import until

import psclient

LENGTH = 3 << 20  # 48 blocks, and less than a lane's credit
ONES = np.ones(LENGTH, np.float32)
on_each_transport = pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])


@on_each_transport
def test_it_arrives_though_its_trainer_never_waits(processes, connect, transport):
    shard = processes.shard()
    trainer = connect(servers=shard.address, transports=transport, mode="async")
    w = trainer.declare_dense("w", LENGTH, optimizer="add")
    seen = connect(servers=shard.address, observer=True).open("w")
    for n_sent in 1, 2, 3:
        w.send(ONES)
        until(lambda n=n_sent: (seen.get().result() == n).all())


@on_each_transport
def test_one_that_waits_for_a_step_holds_up_no_other_variable(processes, connect, transport):
    options = dict(servers=processes.shard().address, transports=transport, trainers=2, lanes=1)
    ahead, behind = connect(rank=0, **options), connect(rank=1, **options)
    w = ahead.declare_dense("w", LENGTH, optimizer="add")
    count = ahead.declare_dense("count", 1, optimizer="add", on_arrival=True)
    ahead.step()
    parked = w.send(ONES)
    count.send(ONES[:1])
    assert count.get().result() == 1 and not parked.done()
    behind.step()
    parked.result()


def test_over_tcp_on_one_host_only_a_few_frames_run_ahead(processes, connect):
    shard = processes.shard()
    client = connect(servers=shard.address, transports="tcp", mode="async", lanes=1)
    w = client.declare_dense("w", LENGTH, optimizer="add")
    for _ in range(4):  # the kernel's buffers grow, and it learns the round trip
        w.send(ONES).result()
    before = client.stats().shards[0].bytes_sent
    shard.process.send_signal(signal.SIGSTOP)
    os.waitpid(shard.process.pid, os.WUNTRACED)
    future = w.send(ONES)
    with pytest.raises(psclient.PendingError):
        future.result(0.2)
    assert 512 << 10 <= client.stats().shards[0].bytes_sent - before < 2 << 20
    shard.process.send_signal(signal.SIGCONT)
    assert (w.get().result() == 5).all()
