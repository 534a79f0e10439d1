"""Memory that the budget or the system refuses fails one call, and psd serves on with what it has."""

import re
import resource
from pathlib import Path

import pytest
from support.processes import SANITIZED
from support.stock import refusal, trainer

MIB = 1 << 20
WIDTH = 1024


@pytest.fixture
def starved(processes, stock):
    """starved(headroom) gives a client of a shard whose budget is far beyond what the system will give it."""
    if SANITIZED:
        pytest.skip("a sanitizer reserves terabytes")
    shard = processes.shard("--threads=2", "--memory=4G", MALLOC_ARENA_MAX=1)
    client = stock(shard)
    client.declare("t", width=WIDTH, optimizer="sgd(lr=1)")
    client.send("t", [1] * WIDTH, ids=[0])
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{shard.process.pid}/status").read_text())[1]) << 10
    resource.prlimit(shard.process.pid, resource.RLIMIT_DATA, (used + 32 * MIB, resource.RLIM_INFINITY))
    yield client
    client.send("t", [1] * WIDTH, ids=[0])
    assert client.prefetch("t", [0]) == [-2] * WIDTH


def test_a_variable_that_the_system_refuses_is_neither_made_nor_charged(starved):
    before = starved.call("Status").memory_used
    code, message = refusal(starved.declare, "w", shape=[64 * MIB])
    assert code == "RESOURCE_EXHAUSTED" and "'w'" in message and "the system refused" in message
    assert refusal(starved.get, "w")[0] == "NOT_FOUND"
    assert starved.call("Status").memory_used == before


def test_rows_that_the_system_refuses_fail_their_call(starved):
    def fill():
        for first in range(1, 1 << 17, 64):
            starved.call("Send", name="t", ids=range(first, first + 64), values=bytes(64 * WIDTH * 4))

    code, message = refusal(fill)
    assert code == "RESOURCE_EXHAUSTED" and "the system refused" in message


def test_row_gradients_beyond_the_budget_skip_their_step_and_leave_no_charge(processes, stock):
    client = stock(processes.shard("--memory=4M"), trainer=trainer(0, 1))
    client.declare("t", width=WIDTH, optimizer="sgd(lr=1)")
    client.send("t", [1] * WIDTH, ids=[0])
    code, message = refusal(client.call, "Send", name="t", ids=range(1024), values=bytes(4 * MIB))
    assert code == "RESOURCE_EXHAUSTED" and "--memory" in message
    client.step()
    assert client.prefetch("t", [0]) == [0] * WIDTH
    client.send("t", [1] * WIDTH, ids=[0])
    client.step()
    assert client.prefetch("t", [0]) == [-1] * WIDTH


def test_a_request_id_that_cannot_be_remembered_is_not_applied(processes, stock):
    client = stock(processes.shard("--memory=1M"))
    client.declare("n", optimizer="add")
    status = client.call("Status")
    client.declare("ballast", shape=[status.memory_budget - status.memory_used - 16384], dtype="DTYPE_UINT8")
    applied = []

    def fill():
        for number in range(1000):
            client.send("n", [1], request_id=f"{number:255}")
            applied.append(number)

    code, message = refusal(fill)
    assert code == "RESOURCE_EXHAUSTED" and "request id" in message
    client.send("n", [1], request_id=f"{0:255}")
    assert client.get("n") == [len(applied)]
