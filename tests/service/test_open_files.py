"""psd at its limit of open files: it turns connections away, goes on saving, and accepts again afterwards."""

import contextlib
import os
import re
import resource
import select
import socket
import urllib.request

import pytest
from support.guarded import Caller, await_line
from support.hosts import port_of
from support.processes import TIMEOUT, Cluster
from support.waiting import until

LIMIT = 64


def limit_files(shard, limit):
    resource.prlimit(shard.process.pid, resource.RLIMIT_NOFILE, (limit, LIMIT))


def n_files(shard):
    return len(os.listdir(f"/proc/{shard.process.pid}/fd"))


def metrics_of(shard):
    return re.search(r"^metrics on (.*)", shard.log, re.MULTILINE)[1]


def connect(shard, listener):
    if listener != "shm":
        address = shard.address if listener == "grpc" else metrics_of(shard)
        return socket.create_connection(("127.0.0.1", port_of(address)), TIMEOUT)
    own = {
        os.readlink(entry) for entry in os.scandir(f"/proc/{shard.process.pid}/fd") if int(entry.name) < 16
    }
    with open("/proc/net/unix") as table:
        rows = [line.split() for line in table if "@psd-" in line]
    (name,) = {row[-1] for row in rows if f"socket:[{row[6]}]" in own}
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("\0" + name[1:])
    return connection


def serves_everybody(shard):
    for transport in "grpc", "tcp", "shm":
        Cluster([shard]).psctl("--timeout", 60, "status", PS_TRANSPORTS=transport)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{metrics_of(shard)}/metrics", timeout=TIMEOUT) as page:
        return f"process_max_fds {LIMIT}" in page.read().decode()


@pytest.fixture
def shard(processes):
    shard = processes.shard("--data-dir=data", "--metrics=127.0.0.1:0", LC_ALL="C")
    limit_files(shard, LIMIT)
    return shard


@pytest.mark.parametrize("listener", ["grpc", "shm"])
def test_a_checkpoint_succeeds_among_too_many_connections_and_psd_accepts_again(processes, shard, listener):
    trainer = Caller(processes, shard.address, PS_TRANSPORTS="grpc", PS_TIMEOUT=60)
    trainer.do("connect declare send step")
    before = n_files(shard)
    with contextlib.ExitStack() as crowd:
        for _ in range(80):
            last = crowd.enter_context(connect(shard, listener))
        until(lambda: n_files(shard) == LIMIT or select.select([last], [], [], 0)[0])
        assert trainer.do("checkpoint send step get") == -2
        assert "limit of 64 open files" in await_line(shard, "a connection is turned away")
    until(lambda: n_files(shard) <= before)
    assert serves_everybody(shard)


@pytest.mark.parametrize("listener", ["grpc", "shm", "metrics"])
def test_a_listener_outlives_a_moment_with_no_file_to_spare(shard, listener):
    limit_files(shard, 0)
    with connect(shard, listener):
        assert "Too many open files" in await_line(shard, "accept")
    limit_files(shard, LIMIT)
    assert serves_everybody(shard)
