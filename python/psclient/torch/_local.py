"""Rows that are held in this process: those that were loaded or set, and the copy that `weight` shows.

PyTorch writes to a weight in ways that nobody is told of, as through a view or NumPy. So the copy is an
ordinary tensor, and changes are found by comparing it with a second one.
"""

import torch
from torch import Tensor

from psclient.torch._initializer import Seeding
from psclient.torch._remote import Content
from psclient.torch._staging import is_shared


class LocalRows:
    """It has either `content`, or a `dense` tensor with a row for each id from 0."""

    def __init__(self, *, is_whole: bool, was_loaded: bool = False) -> None:
        self.is_whole = is_whole  # it replaces the table, and owes nothing to the table's values
        self.was_loaded = was_loaded
        self.seeding: Seeding | None = None  # of the table that it was saved from, if that is known
        self.content: Content | None = None
        self.dense: Tensor | None = None
        self._original: Tensor | None = None  # what `dense` began as, unless all of it was set
        self._exists: Tensor | None = None  # which of those rows existed
        self._may_differ = self._differs = False

    @staticmethod
    def of_content(content: Content, was_loaded: bool) -> "LocalRows":
        local = LocalRows(is_whole=True, was_loaded=was_loaded)
        local.content = content
        return local

    @staticmethod
    def of_dense(dense: Tensor, was_loaded: bool) -> "LocalRows":
        local = LocalRows(is_whole=True, was_loaded=was_loaded)
        local.dense = dense
        return local

    def show(self, rows: Tensor, exists: Tensor, device: torch.device) -> None:
        """Takes a row for each id. Views of an earlier `dense` show the new values."""
        self.content, self._exists, self._original = None, exists.to(device), rows.to(device)
        self.dense = self._original.clone() if self.dense is None else self.dense.copy_(self._original)
        self._may_differ, self._differs = True, False

    def lend(self) -> Tensor:
        assert self.dense is not None
        self._may_differ = True
        return self.dense.detach()  # a tensor of its own, so that is_lent() counts it

    def is_lent(self) -> bool:
        """Whether the user still has `dense`, or a view of it."""
        return self.dense is not None and is_shared(self.dense)

    def is_shown_by(self, tensor: Tensor) -> bool:
        """Whether it is what lend() gives."""
        return self.dense is not None and tensor.device == self.dense.device and tensor.is_set_to(self.dense)

    def is_edited(self) -> bool:
        """Whether it has anything that the table lacks."""
        if self.is_whole or self._differs or not self._may_differ:
            return self.is_whole or self._differs
        assert self.dense is not None and self._original is not None
        self._differs, self._may_differ = not torch.equal(self.dense, self._original), self.is_lent()
        return self._differs

    def move(self, device: torch.device) -> None:
        self.dense, self._original, self._exists = (
            None if tensor is None else tensor.to(device)
            for tensor in (self.dense, self._original, self._exists)
        )

    def read(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The rows, and which exist. The others have any values."""
        if self.content:
            known, values = self.content
            if not len(known):
                return values.new_empty(len(ids), values.shape[1]), torch.zeros_like(ids, dtype=torch.bool)
            places = torch.searchsorted(known, ids).clamp(max=len(known) - 1)
            return values[places], known[places] == ids
        assert self.dense is not None
        ids = ids.to(self.dense.device)
        return self.dense[ids].cpu(), self._exist(ids).cpu()

    def create(self, ids: Tensor) -> Content:
        """Makes these rows of `dense` exist, and returns those that did not."""
        assert self.dense is not None
        ids = ids.to(self.dense.device)
        ids = ids[~self._exist(ids)]
        if self._exists is not None:
            self._exists[ids] = True
        return Content(ids.cpu(), self.dense[ids].cpu())

    def _changed(self, ids: Tensor | slice) -> Tensor:
        assert self.dense is not None
        if self._original is None:
            return torch.ones(len(self.dense), dtype=torch.bool, device=self.dense.device)[ids]
        return (self.dense[ids] != self._original[ids]).any(1)

    def _exist(self, ids: Tensor | slice) -> Tensor:
        return self._changed(ids) if self._exists is None else self._changed(ids) | self._exists[ids]

    def _select(self, mask: Tensor) -> Content:
        assert self.dense is not None
        return Content(mask.nonzero().flatten().cpu(), self.dense[mask].cpu())

    def all(self) -> Content:
        return self.content or self._select(self._exist(slice(None)))

    def changes(self) -> Content:
        return self._select(self._changed(slice(None)))
