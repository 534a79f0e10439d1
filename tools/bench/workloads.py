"""What the benchmarks of other systems share: psbench's sizes, and its way of timing."""

import socket
import statistics
import time
from collections.abc import Callable

PING_SIZE = 16
MANY_COUNT, MANY_SIZE = 1000, 256
DENSE_SIZE = 16 << 20
SPARSE_ROWS, SPARSE_WIDTH, SPARSE_IDS = 1 << 20, 64, 4096
RATE = 0.01
LOOPBACK = "127.0.0.1"

# How many steps are timed, after a fifth as many to warm up.
STEPS = {"ping": 2000, "many": 5, "dense": 10, "sparse": 300}

Step = Callable[[], object]
Figures = dict[str, float]  # microseconds a step, by workload


def with_warming(count: int) -> int:
    return count + count // 5 + 1


def median_microseconds(step: Step, count: int) -> float:
    times = []
    for _ in range(with_warming(count)):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return round(statistics.median(times[-count:]) * 1e6, 1)


def measure(steps: dict[str, Step]) -> Figures:
    return {name: median_microseconds(steps[name], count) for name, count in STEPS.items()}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
