"""The four workloads on PyTorch RPC (TensorPipe). Prints one JSON object, as psbench does.

usage: torch_rpc.py tcp|local
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable

import torch
import workloads
from torch.distributed import rpc
from workloads import RATE

held: dict[str | int, torch.Tensor] = {}  # by the server


def create(name: str | int, *shape: int) -> None:
    held[name] = torch.zeros(*shape)


def push(name: str | int, gradient: torch.Tensor) -> None:
    held[name].add_(gradient, alpha=-RATE)


def push_pull(name: str | int, gradient: torch.Tensor) -> torch.Tensor:
    return held[name].add_(gradient, alpha=-RATE)


def pull_rows(ids: torch.Tensor) -> torch.Tensor:
    return held["table"].index_select(0, ids)


def push_rows(ids: torch.Tensor, gradients: torch.Tensor) -> None:
    held["table"].index_add_(0, ids, gradients, alpha=-RATE)


def call(function: Callable[..., object], *arguments: object) -> None:
    rpc.rpc_sync("server", function, arguments)


def train() -> workloads.Figures:
    tiny, small = torch.ones(workloads.PING_SIZE), torch.ones(workloads.MANY_SIZE)
    large, rows = torch.ones(workloads.DENSE_SIZE), torch.ones(workloads.SPARSE_IDS, workloads.SPARSE_WIDTH)
    n_batches = workloads.with_warming(workloads.STEPS["sparse"])
    batches = iter([torch.randint(workloads.SPARSE_ROWS, (workloads.SPARSE_IDS,)) for _ in range(n_batches)])

    def many() -> None:
        calls = [rpc.rpc_async("server", push_pull, (i, small)) for i in range(workloads.MANY_COUNT)]
        torch.futures.wait_all(calls)

    def sparse() -> None:
        ids = next(batches)
        call(pull_rows, ids)
        call(push_rows, ids, rows)

    call(create, "ping", workloads.PING_SIZE)
    call(create, "dense", workloads.DENSE_SIZE)
    call(create, "table", workloads.SPARSE_ROWS, workloads.SPARSE_WIDTH)
    for i in range(workloads.MANY_COUNT):
        call(create, i, workloads.MANY_SIZE)
    return workloads.measure(
        {
            "ping": lambda: call(push, "ping", tiny),
            "many": many,
            "dense": lambda: call(push_pull, "dense", large),
            "sparse": sparse,
        }
    )


def node(rank: int, path: str, rendezvous: str, work: Callable[[], workloads.Figures]) -> None:
    torch.set_num_threads(1)
    tcp_only = {"_transports": ["uv"], "_channels": ["basic"]} if path == "tcp" else {}
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=2, init_method=rendezvous, **tcp_only)
    rpc.init_rpc(["server", "trainer"][rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank:
        print(json.dumps(work()), flush=True)
    rpc.shutdown()


def main(work: Callable[[], workloads.Figures] = train, usage: str | None = __doc__) -> None:
    if sys.argv[1:] not in (["tcp"], ["local"]):
        sys.exit(usage)
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    # They meet through a file, since a TCP store would listen on every interface.
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(node, (sys.argv[1], f"file://{directory}/store", work), nprocs=2)


if __name__ == "__main__":
    main()
