"""The description of a collection's tables, with the fields and the defaults of TorchRec's."""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from psclient import InvalidError
from psclient.torch._embedding import TableModule
from psclient.torch._rows import Missing, TableSpec

M = TypeVar("M", bound=TableModule)


class PoolingType(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


@dataclass
class _Config:
    num_embeddings: int | None  # None if every int64 is an id
    embedding_dim: int
    name: str = ""
    data_type: object = "FP32"
    feature_names: list[str] = field(default_factory=list)  # by default the table's name
    weight_init_max: float | None = None
    weight_init_min: float | None = None
    init_fn: Callable[[Tensor], object] | None = field(default=None, kw_only=True)
    missing: Missing = field(default="init", kw_only=True)
    spec: TableSpec = field(default_factory=lambda: TableSpec(), kw_only=True)

    def num_features(self) -> int:
        return len(self.feature_names)


@dataclass
class EmbeddingConfig(_Config):
    """A table of an EmbeddingCollection. `missing` and `spec` have the keywords of an Embedding."""


@dataclass
class EmbeddingBagConfig(_Config):
    """A table of an EmbeddingBagCollection. `missing` and `spec` have the keywords of an EmbeddingBag."""

    pooling: object = field(default=PoolingType.SUM, kw_only=True)


def _word_of(choice: object) -> str:
    """Takes our enums, TorchRec's, and strings."""
    return str(getattr(choice, "value", choice)).lower()


def mode_of(config: Any) -> str:
    if (mode := _word_of(config.pooling)) not in ("sum", "mean"):
        raise InvalidError(f"table '{config.name}' pools by SUM or MEAN, not {config.pooling}")
    return mode


def _default_init(config: Any) -> str:
    bound = math.sqrt(1 / config.num_embeddings) if config.num_embeddings else 0.01
    low = -bound if config.weight_init_min is None else config.weight_init_min
    high = bound if config.weight_init_max is None else config.weight_init_max
    return f"uniform(a={float(low)!r}, b={float(high)!r})"


def _as_init(function: object) -> str | None:
    """TorchRec's configs hold their default as a function, which need not be run on every row."""
    kinds = {nn.init.uniform_: "uniform", nn.init.normal_: "normal"}
    if (
        isinstance(function, functools.partial)
        and function.func in kinds
        and "generator" not in function.keywords
    ):
        settings = (f"{key}={float(value)!r}" for key, value in function.keywords.items())
        return f"{kinds[function.func]}({', '.join(settings)})"
    return None


def table_for(config: Any, kind: type[M], **options: Any) -> M:
    """`config` is one of ours or of TorchRec's."""
    if _word_of(config.data_type) != "fp32":
        raise InvalidError(
            f"table '{config.name}' is {config.data_type}, but rows are FP32; spec={{'storage': 'bfloat16'}} "
            "halves them on the servers"
        )
    config.feature_names = config.feature_names or [config.name]
    spec = {"init": _as_init(config.init_fn) or _default_init(config), **getattr(config, "spec", {})}
    missing = getattr(config, "missing", "init")
    table = kind(config.num_embeddings, config.embedding_dim, missing=missing, **options, **spec)
    table._rows.saves_every_row = True
    run_init_fn(config, table)
    return table


@torch.no_grad()
def run_init_fn(config: Any, table: TableModule) -> None:
    if config.init_fn and not _as_init(config.init_fn):
        config.init_fn(table.weight)
