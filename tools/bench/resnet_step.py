"""One training step of ResNet-50's parameters by 2 trainers: psd, and DistributedDataParallel on gloo.

The model has ResNet-50's 161 parameters and 159 buffers, and next to no arithmetic: backward() hands each
parameter a fresh copy of a fixed gradient. So a step is zero_grad(), that copy, the exchange and SGD with
momentum. "alone" is one process with torch.optim and no exchange. The systems take turns, round after round,
and must end with the same weights. Prints one JSON object of milliseconds.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn

import psclient
import psclient.torch

TRAINERS = 2
RATE, MOMENTUM = 0.01, 0.9
ON_PSD = {"psd shm": ("shm", False), "psd shm in backward": ("shm", True), "psd grpc": ("grpc", False)}


class Gradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, parameter: Tensor, gradient: Tensor) -> Tensor:
        context.gradient = gradient
        return loss.clone()

    @staticmethod
    def backward(context: Any, *losses: Tensor) -> tuple[Tensor, Tensor, None]:
        return losses[0], context.gradient.clone(), None


class ResNet50Shapes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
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
            loss = Gradient.apply(loss, parameter, gradient)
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
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=TRAINERS)
    models = {name: ResNet50Shapes() for name in ["ddp gloo", *ON_PSD] + ["alone"] * (rank == 0)}
    torch.manual_seed(rank)
    gradients = [torch.randn_like(parameter) / 100 for parameter in models["ddp gloo"].parameters()]
    steps, clients = {}, []
    for name, model in models.items():
        optimizer: torch.optim.Optimizer
        if name in ON_PSD:
            transport, early = ON_PSD[name]
            clients.append(
                psclient.connect(
                    servers=servers, job=name, rank=rank, trainers=TRAINERS, transports=transport
                )
            )
            optimizer = psclient.torch.SGD(
                clients[-1], model, lr=RATE, momentum=MOMENTUM, send_in_backward=early
            )
        else:
            optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
        wrapped = nn.parallel.DistributedDataParallel(model) if name == "ddp gloo" else model
        steps[name] = stepper(wrapped, optimizer, gradients)

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(flags.rounds):
        for name, step in steps.items():
            times[name] += [step() for _ in range(2 + flags.steps)][2:]  # the first two warm up
        distributed.barrier()
    for name in ON_PSD:
        torch.testing.assert_close(list(models[name].parameters()), list(models["ddp gloo"].parameters()))
    for client in clients:
        client.complete()
        client.close()
    distributed.destroy_process_group()
    if rank == 0:
        summaries: dict[str, Callable[[list[float]], float]] = {
            "median": statistics.median,
            "min": min,
            "max": max,
        }
        print(
            json.dumps(
                {name: {key: round(of(times[name]), 1) for key, of in summaries.items()} for name in times}
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=6, help="that are timed in each round")
    flags = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with psclient.local(flags.shards) as local, tempfile.TemporaryDirectory() as directory:
        arguments = local.servers, f"file://{directory}/rendezvous", flags
        torch.multiprocessing.start_processes(trainer, arguments, TRAINERS, start_method="fork")  # type: ignore[attr-defined,no-untyped-call]


if __name__ == "__main__":
    main()
