"""materialize(): a model with all of its rows in it, which needs no psd."""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from psclient import Client, ConflictError, InvalidError, MisuseError, NotFoundError
from psclient.torch._collections import EmbeddingBagCollection, EmbeddingCollection
from psclient.torch._embedding import IDS, VALUES, Embedding, EmbeddingBag, TableModule
from psclient.torch._entries import Entry, entries_of
from psclient.torch._initializer import all_initial_rows
from psclient.torch._names import wrapped_by
from psclient.torch._optimizer import Optimizer
from psclient.torch._portable import (
    PlainEmbedding,
    PlainEmbeddingBag,
    PlainEmbeddingBagCollection,
    PlainEmbeddingCollection,
)
from psclient.torch._remote import Content
from psclient.torch._replica import Replica
from psclient.torch._rows import Rows

_LIVE = Embedding, EmbeddingBag, EmbeddingBagCollection, EmbeddingCollection
MAX_MOSTLY_UNTRAINED = (
    1 << 28
)  # elements of a torch.nn.Embedding; a larger table keeps only the rows that it has


def materialize(
    model: nn.Module, file: str | os.PathLike[str] | None = None, *, prefix: str = ""
) -> nn.Module:
    """A copy of `model` in plain PyTorch, without wrappers, that predicts as the model does under no_grad.

    The values are the model's own and its tables'. With `file`, which `psctl export` wrote, they are that
    file's, under `prefix`, and the model only gives the structure.
    """
    memo: dict[int, Any] = {}  # for deepcopy(): what stands in the copy for each object
    if file is None:
        tables = {
            rows: _PlainRows.of_live(rows, entry)
            for entry in entries_of(model, "", ())
            if (rows := entry.rows)
        }
    else:
        tables = _read(model, file, prefix, memo)

    def copy_of(module: nn.Module) -> nn.Module:
        return copy.deepcopy(module, memo)

    for module in reversed(list(model.modules())):  # children first
        memo |= {
            id(value): None
            for value in vars(module).values()
            if isinstance(value, Client | Optimizer | Replica)
        }
        if plain := _plain_module(module, tables, copy_of):
            plain.training = plain.training if wrapped_by(module) else module.training
            memo[id(module)] = plain
    return copy_of(model)


class _PlainRows:
    """A table as a `weight`, which has a row for each id from 0, or else those of `ids`."""

    def __init__(
        self, rows: Rows, content: Content, initializer: tuple[Any, ...], requires_grad: bool
    ) -> None:
        ids, values = content
        if rows.padding is not None and rows.padding not in ids:
            padding = torch.tensor([rows.padding], device="cpu")
            ids, values = Content.copy_of(
                torch.cat([ids, padding]), torch.cat([values, values.new_zeros(1, rows.width)])
            )
        self.ids: Tensor | None = ids.to(rows.device)
        self.initializer = initializer
        if rows.count and (rows.count * rows.width <= MAX_MOSTLY_UNTRAINED or 2 * len(ids) > rows.count):
            if len(ids) < rows.count:
                values = all_initial_rows(rows.count, rows.width, initializer).index_put_((ids,), values)
            self.ids = None
        self.weight = nn.Parameter(values.to(rows.device), requires_grad)

    @staticmethod
    def of_live(rows: Rows, entry: Entry) -> "_PlainRows":
        if not rows.has_values:
            raise MisuseError(
                f"'{entry.name}' has no table; give the model to an optimizer or a Replica first, or pass "
                "the file that `psctl export` wrote"
            )
        seeding = rows.current_seeding() or rows.seeding_as(entry.names[0])
        return _PlainRows(
            rows, rows.content(), seeding.arguments(rows.missing == "zeros"), entry.tensor.requires_grad
        )


def _read(
    model: nn.Module, path: str | os.PathLike[str], prefix: str, memo: dict[int, Any]
) -> dict[Rows, _PlainRows]:
    """Puts the dense tensors into `memo`, and returns the tables."""
    from safetensors import safe_open

    tables = {}
    with safe_open(os.fspath(path), "pt") as file:
        keys, metadata = set(file.keys()), file.metadata() or {}
        stored = keys | {key.removesuffix(IDS) for key in keys}
        for entry in entries_of(model, prefix, stored):
            tensor, rows = entry.tensor, entry.rows
            if not (name := next((name for name in entry.names if name in stored), None)):
                raise NotFoundError(
                    f"{path} has no '{entry.name}', but such names as '{min(keys, default='')}'"
                )
            values = file.get_tensor(name if name in keys else name + VALUES)
            if values.shape[bool(rows) :] != tensor.shape[bool(rows) :] or not (rows or name in keys):
                raise ConflictError(
                    f"'{name}' is {list(values.shape)} in {path}, but {list(tensor.shape)} here"
                )
            if not rows:
                values = values.to(tensor, copy=True)
                memo[id(tensor)] = (
                    nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values
                )
                continue
            ids = torch.arange(len(values), device="cpu") if name in keys else file.get_tensor(name + IDS)
            ids = entry.holders[0][0]._checked_ids(ids)  # type: ignore[operator]
            seeding = rows.seeding_as(name)
            seeding = seeding._replace(
                init=metadata.get(f"psd.init:{name}", seeding.init),
                seed=int(metadata.get(f"psd.seed:{name}", seeding.seed)),
            )
            initializer = seeding.arguments(rows.missing == "zeros")
            tables[rows] = _PlainRows(rows, Content.copy_of(ids, values), initializer, tensor.requires_grad)
    return tables


def _plain_module(
    module: nn.Module, tables: dict[Rows, _PlainRows], copy_of: Callable[[Any], nn.Module]
) -> nn.Module | None:
    """None for a module that is copied as it is."""
    if attribute := wrapped_by(module):
        return copy_of(module._modules[attribute])
    if isinstance(module, _LIVE):
        _check_replaceable(module)
    if isinstance(module, TableModule):
        return _plain_table(module, tables[module._rows])
    if isinstance(module, EmbeddingBagCollection):
        bags = {name: copy_of(table) for name, table in module.embedding_bags.items()}
        return PlainEmbeddingBagCollection(bags, module._features, module.is_weighted())
    if isinstance(module, EmbeddingCollection):
        embeddings = {name: copy_of(table) for name, table in module.embeddings.items()}
        return PlainEmbeddingCollection(embeddings, module._features, module.need_indices())
    return None


def _check_replaceable(module: nn.Module) -> None:
    is_overridden = not any(type(module).forward is kind.forward for kind in _LIVE) or "forward" in vars(
        module
    )
    if is_overridden or module._forward_hooks or module._forward_pre_hooks:
        raise InvalidError(
            f"{type(module).__name__} has hooks or a forward() of its own, which its plain copy would lack; "
            "put those into a module around it"
        )


def _plain_table(module: TableModule, rows: _PlainRows) -> nn.Module:
    options: dict[str, Any] = {"padding_idx": module.padding_idx}
    if is_bag := isinstance(module, EmbeddingBag):
        options |= {"mode": module.mode, "include_last_offset": module.include_last_offset}
    if rows.ids is not None:
        return (PlainEmbeddingBag if is_bag else PlainEmbedding)(
            rows.ids, rows.weight, rows.initializer, **options
        )
    plain: nn.Module = (nn.EmbeddingBag if is_bag else nn.Embedding)(
        len(rows.weight),
        module.embedding_dim,
        scale_grad_by_freq=module.scale_grad_by_freq,
        _weight=rows.weight,
        **options,
    )
    plain.weight = rows.weight  # tied modules share it
    return plain
