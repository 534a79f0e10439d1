"""The four workloads on psd from Python, as psbench runs them. Prints one JSON object, as that does.

usage: psd_python.py grpc|tcp|shm numpy|torch
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads
from workloads import RATE, Step

import psclient
from psclient._programs import path_of

OPTIMIZER = f"sgd(lr={RATE})"
Wrap = Callable[[Any], Any]  # makes the buffer that psclient gets from a NumPy array


def time_steps(step: Step) -> list[float]:
    """At least 12 of them, and for at least a second."""
    stamps = [time.perf_counter()]
    while len(stamps) <= 12 or stamps[-1] - stamps[0] < 1:
        step()
        stamps.append(time.perf_counter())
    return list(np.diff(stamps) * 1e6)


def check(values: Any, n_updates: Any) -> None:
    history = np.cumsum(np.full(np.max(n_updates), -RATE, np.float32), dtype=np.float32)
    if not np.allclose(values, history[n_updates - 1], rtol=1e-5, atol=0):
        sys.exit("psd_python: the values that came back are wrong")


def dense(client: psclient.Client, wrap: Wrap, name: str, count: int, size: int) -> list[float]:
    values = np.ones((count, size), np.float32)
    variables = [client.declare_dense(f"{name}{i}", size, optimizer=OPTIMIZER) for i in range(count)]
    parts = list(zip(variables, map(wrap, np.ones_like(values)), map(wrap, values), strict=True))
    ping, ping_gradient, _ = parts[0]

    def send() -> None:
        ping.send(ping_gradient)
        client.wait()

    def send_and_get() -> None:
        for variable, gradient, out in parts:
            variable.send(gradient)
            variable.get(out)
        client.wait()

    times = time_steps(send if name == "ping" else send_and_get)
    if name == "ping":
        ping.get(values).result()
    check(values, len(times))
    return times


def sparse(client: psclient.Client, wrap: Wrap) -> list[float]:
    n_rows, n_ids = workloads.SPARSE_ROWS, workloads.SPARSE_IDS
    table = client.declare_table("sparse", workloads.SPARSE_WIDTH, optimizer=OPTIMIZER)
    values = np.zeros((n_ids, table.width), np.float32)
    for first in range(0, n_rows, n_ids):
        table.assign(np.arange(first, first + n_ids), values)
    client.wait()
    rows, gradients, random = wrap(values), wrap(np.ones_like(values)), np.random.default_rng(0)

    def step() -> None:
        ids = wrap(random.integers(n_rows, size=n_ids))
        table.prefetch(ids, rows)
        client.wait()
        table.send(ids, gradients)
        client.wait()

    times = time_steps(step)
    again = np.random.default_rng(0)
    drawn = np.concatenate([again.integers(n_rows, size=n_ids) for _ in times])
    check(table.prefetch(drawn[-n_ids:]).result(), np.bincount(drawn)[drawn[-n_ids:], None])
    return times


def measure(address: str, transport: str, wrap: Wrap) -> workloads.Figures:
    with psclient.connect(servers=address, transports=transport, mode="async", rank=0, trainers=1) as client:
        times = {
            "ping": dense(client, wrap, "ping", 1, workloads.PING_SIZE),
            "many": dense(client, wrap, "many", workloads.MANY_COUNT, workloads.MANY_SIZE),
            "dense": dense(client, wrap, "dense", 1, workloads.DENSE_SIZE),
            "sparse": sparse(client, wrap),
        }
    return {name: round(statistics.median(all_[len(all_) // 6 :]), 1) for name, all_ in times.items()}


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[2] not in ("numpy", "torch"):
        sys.exit(__doc__)
    wrap: Wrap = np.asarray
    if sys.argv[2] == "torch":
        import torch

        wrap = torch.from_numpy
    command = [str(path_of("psd")), "--listen=127.0.0.1:0", "--log-level=warning"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as psd:
        assert psd.stderr
        try:
            address = next(line.split()[-1] for line in psd.stderr if line.startswith("listening on "))
            print(json.dumps(measure(address, sys.argv[1], wrap)))
        finally:
            psd.terminate()


if __name__ == "__main__":
    main()
