"""The modules that materialize() returns, and what the live modules share with them.

This file needs nothing but PyTorch. Its modules carry its source into their pickles, as a
torch.fx.GraphModule does, so they load where psclient is not installed. Their forward() has only what
torch.export can trace.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# ---- A table's initial values: the function of docs/optimizers.md, on signed integers ----

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
CHUNK = 1 << 16  # ids to give initial_rows() at once, which takes much memory for each


def signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _shift_right(x: Tensor, count: int) -> Tensor:
    return torch.bitwise_and(x >> count, (1 << 64 - count) - 1)


def mix(x: Tensor) -> Tensor:
    x = (x ^ _shift_right(x, 30)) * signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shift_right(x, 27)) * signed(0x94D049BB133111EB)
    return x ^ _shift_right(x, 31)


def _logarithm(x: Tensor) -> Tensor:
    half, exponent = torch.frexp(x)
    t = (2 * half - math.sqrt(2)) / (2 * half + math.sqrt(2))
    series = torch.full_like(x, 1 / 13)
    for k in 11, 9, 7, 5, 3, 1:
        series = 1 / k + t * t * series
    return (exponent.double() - 0.5) * math.log(2) + 2 * t * series


def _sine(x: Tensor) -> Tensor:
    series = torch.ones_like(x)
    for k in range(15, 1, -2):
        series = 1 - x * x * (1 / (k * (k - 1))) * series
    return x * series


def initial_rows(ids: Tensor, width: int, kind: str, a: float, b: float, key: int, narrow: bool) -> Tensor:
    """`a` and `b` are the initializer's settings. With `narrow`, the rows are rounded to bfloat16."""
    if kind in ("uniform", "normal"):
        columns = torch.arange(1, width + 1, device=ids.device) * signed(GOLDEN_GAMMA)
        bits = mix(mix(mix(ids) ^ key).unsqueeze(-1) + columns)
        u, v = (((half.double() + 0.5) * 2.0**-32) for half in (bits & 0xFFFFFFFF, _shift_right(bits, 32)))
        if kind == "uniform":
            rows = (a + (b - a) * u).float()
        else:
            rows = (a + b * ((2 * _logarithm(u)).abs().sqrt() * _sine(math.pi * (v - 0.5)))).float()
    else:
        rows = torch.full((*ids.shape, width), a, dtype=torch.float32, device=ids.device)
    return rows.bfloat16().float() if narrow else rows


# ---- Inputs ----


def as_ids(ids: Any) -> Tensor:
    """Integers of any type, in a tensor or in NumPy, as int64."""
    if not isinstance(ids, Tensor):
        is_integer = getattr(getattr(ids, "dtype", None), "kind", "") in ("i", "u")
        ids = torch.as_tensor(ids.astype("int64") if is_integer else ids)
    if ids.dtype != torch.int64 and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise TypeError(f"ids are integers, not {ids.dtype}")
    return ids.long()  # type: ignore[no-any-return]


class Bags(NamedTuple):
    """A feature. Without offsets, each line of `ids` is a bag. With `has_last`, the offsets end with its
    size."""

    ids: Any
    offsets: Any = None
    weights: Any = None
    has_last: bool = False


def is_keyed_jagged(features: object) -> bool:
    return not isinstance(features, Mapping) and hasattr(features, "stride_per_key")


def is_jagged(feature: object) -> bool:
    return not isinstance(feature, (Tensor, tuple, list)) and hasattr(feature, "weights_or_none")  # noqa: UP038


def bags_of(features: Mapping[str, Any], name: str) -> Bags:
    if name not in features:
        raise KeyError(f"there is no feature {name!r}, but {', '.join(map(repr, features))}")
    feature = features[name]
    if is_jagged(feature):
        return Bags(feature.values(), feature.offsets(), feature.weights_or_none(), has_last=True)
    if not isinstance(feature, (tuple, list)):  # noqa: UP038
        return Bags(feature)
    if len(feature) not in (2, 3) or isinstance(feature[0], int) or feature[0].ndim == 0:
        raise TypeError(f"feature {name!r} is a tensor of ids, (ids, offsets) or (ids, offsets, weights)")
    return Bags(*feature)


def check_bags(name: str, bags: Bags, is_weighted: bool) -> None:
    if bags.ids.ndim not in ((1, 2) if bags.offsets is None else (1,)):
        raise ValueError(
            f"feature {name!r} has the shape {list(bags.ids.shape)}; it needs an id or a line of ids for "
            "each example, or flat ids and offsets"
        )
    if bags.offsets is not None and bags.offsets.ndim != 1:
        raise ValueError(
            f"the offsets of feature {name!r} have the shape {list(bags.offsets.shape)}, and are not flat"
        )
    if is_weighted and bags.weights is None:
        raise ValueError(f"the collection is weighted, but feature {name!r} has no weights")


# ---- Collections ----


class Collection(nn.Module):
    """Tables that each serve some features. A feature of several tables gives FEATURE@TABLE for each."""

    def __init__(self, features: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self._features = {table: list(names) for table, names in features.items()}
        uses = Counter(name for names in features.values() for name in names)
        self._outputs = [
            (table, name, f"{name}@{table}" if uses[name] > 1 else name)
            for table, names in features.items()
            for name in names
        ]
        self._keys = [key for _, _, key in self._outputs]

    @staticmethod
    def _by_name(features: Any) -> Mapping[str, Any]:
        if is_keyed_jagged(features):
            features = features.to_dict()
        if not isinstance(features, Mapping):
            raise TypeError(f"features are a dict or a KeyedJaggedTensor, not {type(features).__name__}")
        return features


class PooledCollection(Collection):
    def __init__(
        self, tables: Mapping[str, nn.Module], features: Mapping[str, Sequence[str]], is_weighted: bool
    ) -> None:
        super().__init__(features)
        self.embedding_bags = nn.ModuleDict(tables)
        self._is_weighted = is_weighted
        self._widths: list[Any] = [self.embedding_bags[table].embedding_dim for table, _, _ in self._outputs]

    def is_weighted(self) -> bool:
        return self._is_weighted

    def _arguments(self, features: Mapping[str, Any], name: str) -> tuple[Tensor, Tensor, Tensor | None]:
        bags = bags_of(features, name)
        check_bags(name, bags, self._is_weighted)
        ids = as_ids(bags.ids)
        if bags.offsets is None:
            offsets = torch.arange(ids.shape[0] + 1, device=ids.device) * math.prod(ids.shape[1:])
        elif bags.has_last:
            offsets = as_ids(bags.offsets)
        else:
            starts = as_ids(bags.offsets)
            offsets = torch.cat([starts, starts.new_zeros(1) + ids.shape[0]])
        weights = torch.as_tensor(bags.weights).float().flatten() if self._is_weighted else None
        return ids.flatten(), offsets, weights

    def _keyed(self, values: Tensor) -> Any:
        from torchrec import KeyedTensor

        return KeyedTensor(keys=self._keys, length_per_key=self._widths, values=values)

    def forward(self, features: Any) -> Any:
        by_name = self._by_name(features)
        pooled = [
            self.embedding_bags[table](*self._arguments(by_name, name)) for table, name, _ in self._outputs
        ]
        if not is_keyed_jagged(features):
            return dict(zip(self._keys, pooled, strict=True))
        if inverse := features.inverse_indices_or_none():  # each feature has only its distinct examples
            places = [inverse[1][inverse[0].index(name)] for _, name, _ in self._outputs]
            pooled = [rows.index_select(0, at) for rows, at in zip(pooled, places, strict=True)]
        return self._keyed(torch.cat(pooled, 1))


class UnpooledCollection(Collection):
    def __init__(
        self, tables: Mapping[str, nn.Module], features: Mapping[str, Sequence[str]], need_indices: bool
    ) -> None:
        super().__init__(features)
        self.embeddings = nn.ModuleDict(tables)
        self._need_indices = need_indices

    def need_indices(self) -> bool:
        return self._need_indices

    def _arguments(self, features: Mapping[str, Any], name: str) -> tuple[Tensor]:
        return (as_ids(bags_of(features, name).ids),)

    def _results(self, features: Mapping[str, Any], rows: Sequence[Tensor]) -> dict[str, Any]:
        """A JaggedTensor of ids gets one of rows."""
        results: dict[str, Any] = dict(zip(self._keys, rows, strict=True))
        for _, name, key in self._outputs:
            if is_jagged(feature := features[name]):
                ids = feature.values() if self._need_indices else None
                results[key] = type(feature)(values=results[key], lengths=feature.lengths(), weights=ids)
        return results

    def forward(self, features: Any) -> dict[str, Any]:
        features = self._by_name(features)
        rows = [self.embeddings[table](*self._arguments(features, name)) for table, name, _ in self._outputs]
        return self._results(features, rows)


# ---- What materialize() returns ----


class Portable(nn.Module):
    def __reduce_ex__(self, protocol: Any) -> Any:
        if "SOURCE" not in globals():
            with open(__file__, encoding="utf-8") as file:
                globals()["SOURCE"] = file.read()
        scope = {"__name__": "materialized", "SOURCE": globals()["SOURCE"]}
        revive = f"exec(SOURCE, globals()) or object.__new__({type(self).__name__})"
        return eval, (revive, scope), self.__dict__


class PlainEmbeddingBagCollection(Portable, PooledCollection):
    pass


class PlainEmbeddingCollection(Portable, UnpooledCollection):
    pass


class PlainTable(Portable):
    """`weight` has the rows of `ids`, which ascend. Any other id gets initial_rows(id, width,
    *initializer)."""

    ids: Tensor

    def __init__(
        self, ids: Tensor, weight: nn.Parameter, initializer: tuple[Any, ...], **options: Any
    ) -> None:
        super().__init__()
        self.register_buffer("ids", ids)
        self.weight, self.embedding_dim = weight, weight.shape[1]
        self.initializer, self.options = initializer, options

    def rows_of(self, ids: Tensor) -> Tensor:
        rows = initial_rows(ids, self.embedding_dim, *self.initializer).to(self.weight.dtype)
        if not self.ids.shape[0]:
            return rows
        places = torch.searchsorted(self.ids, ids.contiguous()).clamp(max=self.ids.shape[0] - 1)
        return torch.where((self.ids[places] == ids).unsqueeze(-1), self.weight[places], rows)


class PlainEmbedding(PlainTable):
    def forward(self, input: Tensor) -> Tensor:
        ids = as_ids(input)
        return self.rows_of(ids.flatten()).view(*ids.shape, self.embedding_dim)


class PlainEmbeddingBag(PlainTable):
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        ids, mode, padding = as_ids(input), self.options["mode"], self.options["padding_idx"]
        places, rows = (
            torch.arange(ids.numel(), device=ids.device).view(ids.shape),
            self.rows_of(ids.flatten()),
        )
        starts = None if offsets is None else as_ids(offsets)

        def pool(rows: Tensor, mode: str) -> Tensor:
            options = {
                "per_sample_weights": per_sample_weights,
                "include_last_offset": self.options["include_last_offset"],
            }
            return functional.embedding_bag(places, rows, starts, mode=mode, **options)

        if padding is None:
            return pool(rows, mode)
        # With embedding_bag()'s own padding_idx, torch.export would fix the number of ids.
        counts = (ids != padding).view(-1, 1)
        if mode == "max":
            return pool(rows.where(counts, -math.inf), "max").nan_to_num(neginf=0)
        total = pool(rows * counts, "sum")
        return total if mode == "sum" else total / pool(counts.to(rows.dtype), "sum").clamp(min=1)
