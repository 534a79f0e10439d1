"""A DLRM that predicts whether a user will like a film, from GroupLens's MovieLens ratings.

    psctl run -n 2 -s 2 -- python torch_dlrm.py ratings.csv

Its features are the user, the film, a bag of the films that the user rated before, and the weekday and the
hour as strings. It trains on each user's earlier ratings, and is judged on their last tenth.
"""

import argparse
import math
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import ratings
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import psclient
import psclient.torch
from psclient.torch import EmbeddingBagCollection, EmbeddingBagConfig

WIDTH = 16
BATCH = 512  # examples in a step, over all trainers
HISTORY = 20  # films in a bag, at most
LIKED = 4  # stars
WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()


class Example(NamedTuple):
    user: int
    film: int
    history: list[int]
    weekday: str
    hour: str
    dense: list[
        float
    ]  # how many films the user has rated, and the share of them all and of the last that they liked
    is_liked: bool


class Batch(NamedTuple):
    dense: Tensor
    sparse: dict[str, Any]
    labels: Tensor


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(None, WIDTH, "users", feature_names=["user"]),
                EmbeddingBagConfig(
                    None, WIDTH, "films", feature_names=["film", "history"], pooling="mean", missing="zeros"
                ),
                EmbeddingBagConfig(None, WIDTH, "times", feature_names=["weekday", "hour"]),
            ]
        )
        self.bottom = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + 15, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense: Tensor, sparse: dict[str, Any]) -> Tensor:
        """The logit of liking, from the products of every pair of the six vectors."""
        vectors = torch.stack([self.bottom(dense), *self.bags(sparse).values()], 1)
        first, second = torch.triu_indices(6, 6, 1)
        products = (vectors @ vectors.mT)[:, first, second]
        logits: Tensor = self.top(torch.cat([vectors[:, 0], products], 1))
        return logits.squeeze(1)


def examples_in(path: Path) -> tuple[list[Example], list[Example]]:
    """Those for training, and those that are held out."""
    by_user = defaultdict(list)
    for user, film, stars, time in zip(*ratings.load(path, with_times=True), strict=True):
        by_user[user].append((time, film, stars >= LIKED))
    training: list[Example] = []
    held_out: list[Example] = []
    for user, rated in by_user.items():
        rated.sort()
        n_liked = 0
        for number, (time, film, is_liked) in enumerate(rated):
            moment, before = datetime.fromtimestamp(time, UTC), rated[max(0, number - HISTORY) : number]
            lately = sum(liked for _, _, liked in before)
            dense = [math.log1p(number) / 5, (n_liked + 1) / (number + 2), (lately + 1) / (len(before) + 2)]
            history = [film for _, film, _ in before]
            example = Example(
                user, film, history, WEEKDAYS[moment.weekday()], f"{moment:%H}h", dense, is_liked
            )
            (held_out if number >= len(rated) - len(rated) // 10 else training).append(example)
            n_liked += is_liked
    return training, held_out


def collate(examples: list[Example]) -> Batch:
    users, films, histories, weekdays, hours, dense, labels = zip(*examples, strict=True)
    lengths = torch.tensor([len(history) for history in histories])
    earlier = torch.tensor([film for history in histories for film in history], dtype=torch.int64)
    sparse = {
        "user": torch.tensor(users),
        "film": torch.tensor(films),
        "history": (earlier, lengths.cumsum(0) - lengths),
        "weekday": torch.from_numpy(psclient.hash_ids(weekdays)),
        "hour": torch.from_numpy(psclient.hash_ids(hours)),
    }
    return Batch(torch.tensor(dense), sparse, torch.tensor(labels, dtype=torch.float32))


def train(client: psclient.Client, model: Dlrm, examples: list[Example], epochs: int) -> None:
    groups: list[dict[str, Any]] = [
        {"params": [*model.bottom.parameters(), *model.top.parameters()]},
        {"params": model.bags.parameters(), "optimizer": "adagrad", "lr": 0.03},
    ]
    optimizer = psclient.torch.Adam(client, model, groups, lr=3e-3)
    steps = []  # each has the places of this trainer's examples
    for epoch in range(epochs):
        order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(epoch))
        whole = [step for step in torch.split(order, BATCH) if len(step) >= client.trainers]
        steps += [step[client.rank % client.trainers :: client.trainers].tolist() for step in whole]
    loader: Any = DataLoader(examples, batch_sampler=steps[optimizer.steps :], collate_fn=collate)  # type: ignore[arg-type]
    for batch in psclient.torch.Prefetcher[Batch](loader, {model.bags: lambda batch: batch.sparse}):
        optimizer.zero_grad()
        logits = model(batch.dense, batch.sparse)
        nn.functional.binary_cross_entropy_with_logits(logits, batch.labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step(weight=len(batch.labels))
    client.barrier().result()  # in an async run, the others may be behind
    optimizer.pull()


@torch.no_grad()
def auc(model: nn.Module, batch: Batch) -> float:
    """The probability that a rating which likes its film scores above one which does not."""
    scores = model(batch.dense, batch.sparse)
    liked, others = scores[batch.labels == 1], scores[batch.labels == 0].sort().values
    below = torch.searchsorted(others, liked) + torch.searchsorted(others, liked, right=True)
    return float(below.sum() / (2 * len(liked) * len(others)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a DLRM on MovieLens through psd.")
    parser.add_argument("ratings", type=Path, help="a CSV file with userId, movieId, rating and timestamp")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save", type=Path, help="a file for torch.export.load(), which needs no psd")
    flags = parser.parse_args()
    try:
        training, held_out = examples_in(flags.ratings)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    if len({example.is_liked for example in held_out}) < 2:
        parser.exit(
            1, f"{flags.ratings}: the users' last tenths need ratings both below and from {LIKED} stars\n"
        )

    torch.set_num_threads(1)  # the trainers share the cores
    torch.manual_seed(0)
    model, batch = Dlrm(), collate(held_out)
    with psclient.connect() as client:  # the servers, the rank and the mode come from the environment
        train(client, model, training, flags.epochs)
        if client.rank != 0:
            return
        plain = psclient.torch.materialize(model.eval())
    print(f"auc {auc(plain, batch):.4f}")
    if flags.save:
        examples, films = ({0: torch.export.Dim(name, min=2, max=1 << 24)} for name in ("examples", "films"))
        shapes = dict.fromkeys(batch.sparse, examples) | {"history": (films, examples)}
        program = torch.export.export(plain, (batch.dense, batch.sparse), dynamic_shapes=(examples, shapes))
        torch.export.save(program, flags.save)


if __name__ == "__main__":
    main()
