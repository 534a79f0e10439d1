"""The embedding work of a recommender's step: psd's collection, torch.nn's sparse tables, and FBGEMM's fused
ones.

There are 26 tables of width 16, of which six take a bag of ids for each example, and 1,024 examples in a
step. Ids follow Zipf's law. "embeddings" is the forward pass, the backward pass from a fixed gradient, and
the update. "step" puts a DLRM's dense layers around that. The systems take turns, round after round, and must
end with the same rows. Prints one JSON object: the median milliseconds of each, and the median and the range
of its ratio to torch.nn in the same round.
"""

import argparse
import json
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from results import summarize
from torch import Tensor, nn
from torchrec import KeyedJaggedTensor

import psclient
import psclient.torch

N_TABLES, N_MULTI_VALUED, WIDTH, BATCH, RATE, EPS = 26, 6, 16, 1024, 0.01, 1e-3
NAMES = [f"t{number}" for number in range(N_TABLES)]
BASE = "torch.nn"


class Batch:
    """The same ids in the form that each system takes."""

    def __init__(self, random: np.random.Generator, flags: argparse.Namespace) -> None:
        lengths = torch.ones(N_TABLES, BATCH, dtype=torch.int64)
        lengths[:N_MULTI_VALUED] = torch.from_numpy(
            random.integers(1, 2 * flags.bag, (N_MULTI_VALUED, BATCH))
        )
        ranks = flags.rows ** random.random(int(lengths.sum()))  # so a rank's probability falls as 1 / rank
        self.ids = torch.from_numpy(ranks.astype(np.int64) * 2654435761 % flags.rows)
        self.offsets = torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0)])
        parts = zip(
            NAMES,
            self.ids.split_with_sizes(lengths.sum(1).tolist()),
            lengths.cumsum(1) - lengths,
            strict=True,
        )
        self.by_name = {name: (ids, offsets) for name, ids, offsets in parts}
        self.dense, self.labels = torch.randn(BATCH, 13), torch.rand(BATCH, 1).round()

    def jagged(self) -> Any:
        return KeyedJaggedTensor(NAMES, self.ids, offsets=self.offsets)


class Dlrm(nn.Module):
    def __init__(self, tables: nn.Module, look_up: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tables, self.look_up = tables, look_up
        self.pairs = torch.triu_indices(N_TABLES + 1, N_TABLES + 1, 1)
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + self.pairs.shape[1], 256), nn.ReLU(), nn.Linear(256, 1))

    def dense_parameters(self) -> list[nn.Parameter]:
        return [*self.bottom.parameters(), *self.top.parameters()]

    def forward(self, batch: Batch) -> Tensor:
        dense = self.bottom(batch.dense)
        vectors = torch.cat([dense, self.look_up(batch)], 1).view(BATCH, -1, WIDTH)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        return nn.functional.binary_cross_entropy_with_logits(
            self.top(torch.cat([dense, products], 1)), batch.labels
        )


System = tuple[Dlrm, torch.optim.Optimizer]


def settings_of(flags: argparse.Namespace) -> dict[str, Any]:
    return {"lr": RATE} | ({"eps": EPS} if flags.optimizer == "Adagrad" else {})


def with_torch(start: Tensor, flags: argparse.Namespace) -> System:
    bags = nn.ModuleDict(
        {
            name: nn.EmbeddingBag(flags.rows, WIDTH, mode="sum", sparse=True, _weight=start.clone())
            for name in NAMES
        }
    )
    model = Dlrm(bags, lambda batch: torch.cat([bag(*batch.by_name[name]) for name, bag in bags.items()], 1))
    return model, getattr(torch.optim, flags.optimizer)(model.parameters(), **settings_of(flags))


def with_fbgemm(start: Tensor, flags: argparse.Namespace) -> System:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    fused = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(flags.rows, WIDTH, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)] * N_TABLES,
        optimizer=getattr(ops.OptimType, f"EXACT_{flags.optimizer.upper()}"),
        learning_rate=RATE,
        eps=EPS,
    )
    for weight in fused.split_embedding_weights():
        weight.copy_(start)
    model = Dlrm(fused, lambda batch: fused(batch.ids, batch.offsets))
    return model, getattr(torch.optim, flags.optimizer)(model.dense_parameters(), **settings_of(flags))


def with_psd(client: psclient.Client, start: Tensor, flags: argparse.Namespace, takes_dict: bool) -> System:
    bags = psclient.torch.EmbeddingBagCollection(
        [psclient.torch.EmbeddingBagConfig(flags.rows, WIDTH, name) for name in NAMES]
    )
    bags.load_state_dict({f"embedding_bags.{name}.weight": start for name in NAMES})

    def look_up(batch: Batch) -> Any:
        return (
            torch.cat(list(bags(batch.by_name).values()), 1) if takes_dict else bags(batch.jagged()).values()
        )

    model = Dlrm(bags, look_up)
    return model, getattr(psclient.torch, flags.optimizer)(client, model, **settings_of(flags))


def time_steps(system: System, batches: list[Batch], gradient: Tensor | None) -> float:
    """With a gradient, the dense layers are left out."""
    (model, optimizer), times = system, []
    for parameter in model.dense_parameters():
        parameter.requires_grad_(gradient is None)
    for batch in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        (model(batch) if gradient is None else model.look_up(batch)).backward(gradient)
        optimizer.step()
        if isinstance(optimizer, psclient.torch.Optimizer):
            optimizer.client.wait()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[2:])  # two warm up


def measure(servers: psclient.Local, flags: argparse.Namespace) -> dict[str, Any]:
    random, start = np.random.default_rng(0), torch.randn(flags.rows, WIDTH) / 100
    clients = {name: servers.connect(job=name, transports="shm") for name in ("psd", "psd from a dict")}
    systems = {BASE: with_torch(start, flags), "fbgemm": with_fbgemm(start, flags)}
    systems |= {name: with_psd(client, start, flags, name != "psd") for name, client in clients.items()}
    gradients = {"embeddings": torch.randn(BATCH, N_TABLES * WIDTH) / BATCH, "step": None}
    times: dict[str, dict[str, list[float]]] = {work: {name: [] for name in systems} for work in gradients}
    for work, gradient in gradients.items():
        for _ in range(flags.rounds):
            batches = [Batch(random, flags) for _ in range(2 + flags.steps)]
            for name, system in systems.items():
                times[work][name].append(time_steps(system, batches, gradient))
    with torch.no_grad():
        for model, _ in systems.values():
            torch.testing.assert_close(
                model.look_up(batches[0]), systems[BASE][0].look_up(batches[0]), rtol=0, atol=1e-3
            )
    for client in clients.values():
        client.complete()
    return {
        work: {name: summarize(each[name], each[BASE]) for name in systems} for work, each in times.items()
    }


@torch.no_grad()
def measure_delay(servers: psclient.Local, flags: argparse.Namespace) -> dict[str, Any]:
    """A forward pass when each read takes 2 ms longer, against one when it does not."""
    batch, start = Batch(np.random.default_rng(0), flags), torch.randn(flags.rows, WIDTH)
    times: dict[str, list[float]] = {}
    with (
        servers.connect(job="prompt") as prompt,
        servers.connect(job="late", faults="prefetch:delay=0.002") as late,
    ):
        prompt_model, late_model = (with_psd(client, start, flags, False)[0] for client in (prompt, late))
        tables = dict(late_model.tables.named_modules())
        jagged = batch.jagged().to_dict()
        passes: dict[str, Callable[[], object]] = {
            "no delay": lambda: prompt_model.look_up(batch),
            "collection": lambda: late_model.look_up(batch),
            "table by table": lambda: [
                tables[f"embedding_bags.{n}"](jagged[n].values(), jagged[n].offsets()) for n in NAMES
            ],
        }
        for _ in range(flags.rounds * flags.steps):
            for name, forward in passes.items():
                times.setdefault(name, []).append(timeit.timeit(forward, number=1) * 1e3)
    return {name: summarize(each, times["no delay"]) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--optimizer", choices=["Adagrad", "SGD"], default="Adagrad")
    add("--rows", type=int, default=100_000, help="of each table")
    add("--bag", type=int, default=10, help="the mean number of ids in a bag")
    add("--shards", type=int, default=1)
    add("--threads", type=int, default=1, help="PyTorch's")
    add("--rounds", type=int, default=7)
    add("--steps", type=int, default=20, help="that are timed in each round")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    with psclient.local(flags.shards) as servers:
        print(
            json.dumps(
                measure(servers, flags) | {"forward with 2 ms of delay": measure_delay(servers, flags)}
            )
        )


if __name__ == "__main__":
    main()
