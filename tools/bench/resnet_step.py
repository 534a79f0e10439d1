"""One training step of ResNet-50's parameters: psd, and DistributedDataParallel on gloo.

The model has ResNet-50's 161 parameters and 159 buffers, and next to no arithmetic: backward() hands each
parameter a fresh copy of a fixed gradient. So a step is zero_grad(), that copy, the exchange and SGD with
momentum. "alone" is one process with torch.optim and no exchange. The systems take turns, round after round,
and must end with the same weights. Prints one JSON object: the median milliseconds of each, and the median
and the range of its ratio to DistributedDataParallel in the same round. Sending in backward is also
compared with sending after it.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from results import summarize
from torch import Tensor, distributed, nn

import psclient
import psclient.torch

DDP = "ddp gloo"
RATE, MOMENTUM = 0.01, 0.9
ON_PSD = {
    "psd shm": ("shm", False),
    "psd shm in backward": ("shm", True),
    "psd tcp": ("tcp", False),
    "psd tcp in backward": ("tcp", True),
    "psd grpc": ("grpc", False),
}


FACTOR = torch.ones(256, 256)


class Gradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, parameter: Tensor, gradient: Tensor, n_products: int) -> Tensor:
        context.gradient, context.n_products = gradient, n_products
        return loss.clone()

    @staticmethod
    def backward(context: Any, *losses: Tensor) -> tuple[Tensor, Tensor, None, None]:
        for _ in range(context.n_products):
            FACTOR @ FACTOR
        return losses[0], context.gradient.clone(), None, None


class ResNet50Shapes(nn.Module):
    def __init__(self, n_products: int) -> None:
        super().__init__()
        self.n_products = n_products
        shapes, inputs = [(3, 64, 7)], 64
        for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
            for block in range(blocks):
                shapes += [(inputs, width, 1), (width, width, 3), (width, 4 * width, 1)]
                shapes += [] if block else [(inputs, 4 * width, 1)]
                inputs = 4 * width
        torch.manual_seed(0)
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape, bias=False) for shape in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm2d(outputs) for _, outputs, _ in shapes)
        self.head = nn.Linear(inputs, 1000)
        assert sum(parameter.numel() for parameter in self.parameters()) == 25_557_032

    def forward(self, gradients: list[Tensor]) -> Tensor:
        for buffer in self.buffers():
            buffer += 1
        loss = torch.zeros(())
        for parameter, gradient in zip(self.parameters(), gradients, strict=True):
            loss = Gradient.apply(loss, parameter, gradient, self.n_products)
        return loss


def stepper(
    model: nn.Module, optimizer: torch.optim.Optimizer, gradients: list[Tensor]
) -> Callable[[], float]:
    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        model(gradients).backward()
        optimizer.step()
        return (time.perf_counter() - start) * 1e3

    return step


def trainer(rank: int, servers: str, rendezvous: str, flags: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=flags.trainers)
    on_psd = [name for name in ON_PSD if ON_PSD[name][0] in flags.transports.split(",")]
    models = {name: ResNet50Shapes(flags.arithmetic) for name in [DDP, *on_psd] + ["alone"] * (rank == 0)}
    torch.manual_seed(rank)
    gradients = [torch.randn_like(parameter) / 100 for parameter in models[DDP].parameters()]
    steps, clients = {}, []
    for name, model in models.items():
        optimizer: torch.optim.Optimizer
        if name in ON_PSD:
            transport, early = ON_PSD[name]
            clients.append(
                psclient.connect(
                    servers=servers, job=name, rank=rank, trainers=flags.trainers, transports=transport
                )
            )
            optimizer = psclient.torch.SGD(
                clients[-1], model, lr=RATE, momentum=MOMENTUM, send_in_backward=early
            )
        else:
            optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
        wrapped = nn.parallel.DistributedDataParallel(model) if name == DDP else model
        steps[name] = stepper(wrapped, optimizer, gradients)

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(flags.rounds):
        for name, step in steps.items():
            times[name].append(statistics.median([step() for _ in range(2 + flags.steps)][2:]))  # two warm up
        distributed.barrier()
    for name in on_psd:
        torch.testing.assert_close(list(models[name].parameters()), list(models[DDP].parameters()))
    for client in clients:
        client.complete()
        client.close()
    distributed.destroy_process_group()
    if rank == 0:
        figures = {name: summarize(times[name], times[DDP]) for name in times}
        for name in on_psd:
            if (after := name.removesuffix(" in backward")) != name:
                figures[f"{name}, against after it"] = summarize(times[name], times[after])
        print(json.dumps(figures))


@contextlib.contextmanager
def shards_on_loopback(count: int) -> Iterator[str]:
    """psclient.local() would listen on Unix sockets, which have no tcp."""
    with contextlib.ExitStack() as stack:
        addresses = []
        for shard in range(count):
            flags = ["--listen=127.0.0.1:0", f"--shard={shard}/{count}", "--log-level=warning"]
            program = Path(psclient.__file__).parent / "bin/psd"
            process = stack.enter_context(
                subprocess.Popen([program, *flags], stderr=subprocess.PIPE, text=True)
            )
            stack.callback(process.terminate)
            lines = (line for line in process.stderr or () if line.startswith("listening on "))
            addresses.append(next(lines).split()[-1])
        yield ",".join(addresses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--trainers", type=int, default=2)
    add("--shards", type=int, default=1)
    add("--transports", default="shm,tcp,grpc", help="those to measure")
    add(
        "--arithmetic",
        type=int,
        default=0,
        help="products of 256 x 256 matrices in backward(), for each parameter",
    )
    add("--rounds", type=int, default=7)
    add("--steps", type=int, default=5, help="that are timed in each round")
    flags = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with shards_on_loopback(flags.shards) as servers, tempfile.TemporaryDirectory() as directory:
        arguments = servers, f"file://{directory}/rendezvous", flags
        torch.multiprocessing.start_processes(trainer, arguments, flags.trainers, start_method="fork")  # type: ignore[attr-defined,no-untyped-call]


if __name__ == "__main__":
    main()
