"""torch.nn's Embedding and EmbeddingBag, with their rows in a table on the servers.

They fetch the distinct rows of a batch, and run PyTorch's own operators on those.
"""

from collections.abc import Mapping
from typing import Any, Self, TypedDict, Unpack

import torch
from torch import Tensor, nn
from torch.nn import functional

from psclient import InvalidError, MisuseError
from psclient.torch._rows import BLANK, Rows, stand_in
from psclient.torch._staging import to_host

# As in a file from `psctl export`.
IDS, VALUES = ".ids", ".values"


class TableSpec(TypedDict, total=False):
    """As for Client.declare_table(), but `init` defaults to "normal", as in PyTorch."""

    init: str
    seed: int
    on_arrival: bool
    wire: object
    storage: object
    admit_after: int
    admit_memory: int
    expire_steps: int
    max_rows: int


class TableModule(nn.Module):
    """What both modules share. A Replica, and so an optimizer, attaches it to its table."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None,
        max_norm: float | None,
        scale_grad_by_freq: bool,
        device: torch.device | str | None,
        spec: TableSpec,
    ) -> None:
        super().__init__()
        if unknown := spec.keys() - TableSpec.__annotations__:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {min(unknown)!r}")
        if max_norm is not None:
            raise InvalidError("max_norm is not supported: it makes a lookup write to the table")
        if padding_idx is not None and num_embeddings is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise InvalidError(f"padding_idx {padding_idx} is not among {num_embeddings} embeddings")
            padding_idx %= num_embeddings
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.scale_grad_by_freq = padding_idx, scale_grad_by_freq
        self.spec: TableSpec = {"init": "normal", **spec}
        self.weight = stand_in(embedding_dim, device)
        self._rows: Rows | None = None
        self._initial: tuple[Tensor, Tensor] | None = None  # ids and rows that wait for the table

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """Its rows start as `embeddings`, unless the job has them already."""
        if embeddings.dim() != 2:
            raise InvalidError(f"embeddings have 2 dimensions, not {embeddings.dim()}")
        module = cls(*embeddings.shape, **{"device": embeddings.device} | options)
        module.load_state_dict({"weight": embeddings})
        return module.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        settings = self.spec | ({} if self.padding_idx is None else {"padding_idx": self.padding_idx})
        words = (f"{key}={value!r}" for key, value in settings.items())
        return f"{self.num_embeddings}, {self.embedding_dim}, {', '.join(words)}"

    def prefetch(self, input: Tensor, *, stale: bool = False) -> None:
        """Fetches rows early, for a call with the same ids before the step after next.

        If a step comes between, the request leaves right behind it, so the result is unchanged. With `stale`
        it leaves at once, and the rows lack that step.
        """
        self._attached().prefetch(self._host_ids(input), stale)

    def _check_weight(self, name: str) -> None:
        if self.weight.dtype != torch.float32:
            raise InvalidError(f"'{name}' is {self.weight.dtype}, but rows are float32")
        if self.weight.shape[1:] != (self.embedding_dim,) or (self.weight != BLANK).any():
            raise InvalidError(
                f"'{name}' was written to, but only stands in for rows on the servers; give the module "
                'init="normal(std=0.01)" or the like, or use from_pretrained() or load_state_dict()'
            )

    def _attach(self, rows: Rows) -> None:
        self._rows = rows
        if self._initial:
            rows.assign(*self._initial, overwrite=False)
        self._initial = None

    def _attached(self) -> Rows:
        if not self._rows:
            raise MisuseError(
                f"this {type(self).__name__} has no table yet; first give its model to one of "
                "psclient.torch's optimizers, or to a Replica"
            )
        return self._rows

    def _host_ids(self, ids: Tensor) -> Tensor:
        if ids.dtype not in (torch.int64, torch.int32):
            raise InvalidError(f"ids are int64 or int32, not {ids.dtype}")
        ids = to_host(ids).long()
        if self.num_embeddings is not None and ids.numel():
            for extreme in map(int, ids.aminmax()):
                if not 0 <= extreme < self.num_embeddings:
                    raise IndexError(f"id {extreme} is not among {self.num_embeddings} embeddings")
        return ids

    @torch.compiler.disable  # type: ignore[misc]
    def _look_up(self, ids: Tensor) -> tuple[Tensor, Tensor, int | None]:
        rows = self._attached()
        if self.weight is not rows.weight or self.weight.dtype != torch.float32:
            raise InvalidError(f"'{rows.table.name}' was replaced or converted, but its rows are float32")
        return rows.look_up(self._host_ids(ids), self.padding_idx, create=self.training)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        key = prefix + "weight"
        if keep_vars:
            destination[key] = self.weight
            return
        nothing = torch.empty(0, dtype=torch.int64), torch.empty(0, self.embedding_dim, dtype=torch.float32)
        ids, rows = self._rows.read_all() if self._rows else self._initial or nothing
        destination[key + IDS], destination[key + VALUES] = ids, rows

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes torch.nn's `weight`, whose rows have the ids from 0, or `weight.ids` and `weight.values`."""
        key = prefix + "weight"
        known = [key] if key in state_dict else [key + IDS, key + VALUES]
        unexpected_keys += [other for other in state_dict if other.startswith(prefix) and other not in known]
        if absent := [name for name in known if name not in state_dict]:
            missing_keys += [] if self._rows and key in self._rows.aliases else absent
            return
        rows = state_dict[known[-1]]
        ids = torch.arange(len(rows)) if key in state_dict else state_dict[key + IDS]
        if ids.dim() != 1 or rows.shape != (len(ids), self.embedding_dim):
            error_msgs.append(
                f"size mismatch for {key}: {list(rows.shape)} is not {len(ids)} rows of {self.embedding_dim}"
            )
        elif self._rows:
            self._rows.assign(self._host_ids(ids), to_host(rows).float(), overwrite=True)
        else:
            self._initial = self._host_ids(ids).clone(), to_host(rows).to(torch.float32, copy=True)


class Embedding(TableModule):
    """With num_embeddings=None, every int64 is an id. Gradients are sparse, whatever `sparse` says."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        device: torch.device | str | None = None,
        **spec: Unpack[TableSpec],
    ) -> None:
        super().__init__(
            num_embeddings, embedding_dim, padding_idx, max_norm, scale_grad_by_freq, device, spec
        )

    def forward(self, input: Tensor) -> Tensor:
        rows, places, padding = self._look_up(input)
        return functional.embedding(places, rows, padding, scale_grad_by_freq=self.scale_grad_by_freq)


class EmbeddingBag(TableModule):
    """With num_embeddings=None, every int64 is an id. Gradients are sparse, whatever `sparse` says."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        max_norm: float | None = None,
        *,
        mode: str = "mean",
        sparse: bool = True,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        **spec: Unpack[TableSpec],
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, max_norm, False, device, spec)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        rows, places, padding = self._look_up(input)
        return functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
