"""The table behind an embedding's weight: lookups, early fetches, and the gradient of the rows.

The weight is a stand-in without values. Between backward() and the step it takes the shape [ids, width], and
its `grad` has a row for each distinct id that was looked up. So whatever PyTorch does to the gradients of
`model.parameters()`, such as clipping, unscaling and zero_grad(), it does to those of the rows too.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from psclient import Future, InvalidError, MisuseError, Table
from psclient.torch._staging import to_host

BLANK = 2.0**-100  # fills a stand-in: as good as 0 in a norm, and no initializer's value
MAX_AHEAD = 16


def stand_in(width: int, device: torch.device | str | None) -> nn.Parameter:
    return nn.Parameter(torch.full((1, width), BLANK, dtype=torch.float32, device=device))


def _refuse_gradient(gradient: Tensor | None) -> None:
    if gradient is not None:
        raise InvalidError("the weight of a psclient.torch embedding has no values; call the module for rows")


class Fetch:
    """The rows for one tensor of ids. `places` has its shape, and says where each is in `ids` and `rows`."""

    def __init__(self, given: Tensor, stale: bool = False) -> None:
        self.given, self.stale = given, stale
        self.ids, self.places = torch.unique(given, return_inverse=True)
        self.future: Future[Any] | None = None
        self.outlived_step = False

    def start(self, table: Table) -> Future[Any]:
        self.rows = torch.empty(len(self.ids), table.width, dtype=torch.float32, device="cpu")
        self.found = torch.empty(len(self.ids), dtype=torch.bool, device="cpu")
        self.future = table.prefetch(self.ids, self.rows, found=self.found, detached=True)
        return self.future


class _Lookup(torch.autograd.Function):
    """Makes fetched rows depend on the stand-in, and hands their gradient to `keep`."""

    @staticmethod
    def forward(context: Any, weight: Tensor, rows: Tensor, keep: Callable[[Tensor], None]) -> Tensor:
        context.keep = keep
        return rows.to(weight.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, None]:
        context.keep(gradients[0].detach())
        return None, None, None


class Rows:
    """Modules with a tied weight share one. `tell` is called with the weight whenever its gradient grows."""

    def __init__(self, table: Table, weight: nn.Parameter, aliases: list[str]) -> None:
        self.table, self.weight, self.aliases = table, weight, aliases
        self.tell: Callable[[Tensor], None] | None = None
        self._ids = torch.empty(0, dtype=torch.int64, device="cpu")  # of the rows of weight.grad
        self._ahead: deque[Fetch] = deque(maxlen=MAX_AHEAD)
        self._step_is_due = False
        trained = weight.requires_grad
        weight.requires_grad_().register_hook(_refuse_gradient)  # type: ignore[no-untyped-call]
        weight.requires_grad_(trained)
        self.drop_gradient()

    def __reduce__(self) -> str:
        raise MisuseError(
            f"the rows of '{self.table.name}' are on the servers; copy or save the state_dict()"
        )

    def prefetch(self, ids: Tensor, stale: bool) -> None:
        self._ahead.append(fetch := Fetch(ids.clone(), stale))
        if stale or not self._step_is_due:
            fetch.start(self.table)

    def stepped(self) -> None:
        """Asks for the next batch's rows as they are after this step, and forgets what the last left over."""
        self._step_is_due = False
        self._ahead = deque((fetch for fetch in self._ahead if not fetch.outlived_step), MAX_AHEAD)
        for fetch in self._ahead:
            fetch.outlived_step = True
            if not fetch.stale:
                fetch.start(self.table)

    def forget_fetches(self) -> None:
        self._ahead.clear()

    def _fetch(self, ids: Tensor) -> Fetch:
        fetch = next((fetch for fetch in self._ahead if torch.equal(fetch.given, ids)), None)
        if fetch:
            self._ahead.remove(fetch)
        fetch = fetch or Fetch(ids)
        (fetch.future or fetch.start(self.table)).result()
        return fetch

    def look_up(self, ids: Tensor, padding: int | None, create: bool) -> tuple[Tensor, Tensor, int | None]:
        """The distinct rows, the place of each id among them, and that of the padding id if it is there."""
        fetch = self._fetch(ids)
        trained = None if create else fetch.found
        padding_place = None
        if padding is not None and (is_padding := fetch.ids == padding).any():
            padding_place = int(is_padding.nonzero())
            trained = ~is_padding if trained is None else trained & ~is_padding
            if not fetch.found[padding_place]:
                fetch.rows[padding_place] = 0

        def keep(gradient: Tensor) -> None:
            if trained is None:
                self._add(fetch.ids, gradient)
            else:
                self._add(fetch.ids[trained], gradient[trained.to(gradient.device)])

        rows: Tensor = _Lookup.apply(self.weight, fetch.rows, keep)
        self._step_is_due |= rows.requires_grad
        return rows, fetch.places.to(rows.device), padding_place

    def _add(self, ids: Tensor, gradient: Tensor) -> None:
        if self.weight.grad is not None:
            ids, places = torch.unique(torch.cat([self._ids, ids]), return_inverse=True)
            both = torch.cat([self.weight.grad, gradient])
            gradient = both.new_zeros(len(ids), self.table.width).index_add_(0, places.to(both.device), both)
        if not len(ids):
            return
        self._reshape(len(ids))
        self._ids, self.weight.grad = ids, gradient.contiguous()
        if self.tell:
            self.tell(self.weight)

    def _reshape(self, count: int) -> None:
        self.weight.grad = None
        self.weight.data = self.weight.new_full((1, self.table.width), BLANK).expand(count, -1)

    def drop_gradient(self) -> None:
        self._reshape(1)

    def send(self) -> None:
        if self.weight.grad is not None:
            self.table.send(self._ids, to_host(self.weight.grad))
            self.drop_gradient()

    def read_all(self) -> tuple[Tensor, Tensor]:
        """All ids that have a row, in order, and their rows."""
        # A scan does not wait for the last step, but a read does. So many ids reach every shard.
        self.table.prefetch(range(64 * self.table.client.shards), detached=True).result()
        pages = [torch.from_numpy(page) for page in self.table.scan_ids()]
        fetch = Fetch(torch.cat(pages) if pages else self._ids[:0])
        fetch.start(self.table).result()
        return fetch.ids, fetch.rows

    def assign(self, ids: Tensor, rows: Tensor, overwrite: bool) -> None:
        if not overwrite:
            fetch = Fetch(ids)
            fetch.start(self.table).result()
            absent = ~fetch.found[fetch.places]
            ids, rows = ids[absent], rows[absent]
        self.forget_fetches()
        self.table.assign(ids, rows, detached=True).result()
