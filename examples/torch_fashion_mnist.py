"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) in PyTorch, by any number of trainers and shards.

    psctl run -n 2 -s 2 -- python torch_fashion_mnist.py

A step's images follow from its number alone, so a run that is started again carries on where the weights are.
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import Tensor, nn

import psclient
import psclient.torch

BATCH = 128  # images in a step, over all trainers


def load(directory: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(kind: str, header: int) -> Tensor:
        content = bytearray(gzip.decompress((directory / f"{part}-{kind}-ubyte.gz").read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 28 * 28), read("labels-idx1", 8).long()


def network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(28 * 28, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10)
    )


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return float((model.eval()(images / 255).argmax(1) == labels).float().mean())


def train(client: psclient.Client, model: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> None:
    per_epoch = len(images) // BATCH
    optimizer = psclient.torch.Adam(client, model, lr=3e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * per_epoch)
    for _ in range(optimizer.steps):
        scheduler.step()
    for epoch in range(optimizer.steps // per_epoch, epochs):
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(epoch))
        for batch in torch.split(order, BATCH)[scheduler.last_epoch % per_epoch : per_epoch]:
            share = batch[client.rank % client.trainers :: client.trainers]
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[share] / 255), labels[share])
            torch.autograd.backward(loss)
            optimizer.step(weight=len(share))
            scheduler.step()
        if client.rank == 0:
            print(f"epoch {epoch + 1}: loss {loss.item():.4f}", flush=True)
    client.barrier().result()  # in an async run, the others may be behind
    optimizer.pull()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST through psd.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    flags = parser.parse_args()
    try:
        training, test = load(flags.data, "train"), load(flags.data, "t10k")
    except OSError as error:
        parser.exit(1, f"{error}\nInstall Debian's dataset-fashion-mnist, or give --data.\n")

    torch.set_num_threads(1)  # the trainers share the cores
    torch.manual_seed(0)
    model = network()
    with psclient.connect() as client:  # the servers, the rank and the mode come from the environment
        train(client, model, *training, flags.epochs)
        if client.rank == 0:
            print(f"accuracy {accuracy(model, *test):.4f}")


if __name__ == "__main__":
    main()
