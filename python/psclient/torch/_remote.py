"""Reading and writing a table on the servers, with tensors."""

import contextlib
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psclient import Future, Table
from psclient.torch._versions import has_versions


class Content(NamedTuple):
    """Some or all of a table's rows, on the CPU. The ids ascend."""

    ids: Tensor
    values: Tensor

    @staticmethod
    def empty(width: int) -> "Content":
        return Content(
            torch.empty(0, dtype=torch.int64, device="cpu"),
            torch.empty(0, width, dtype=torch.float32, device="cpu"),
        )

    @staticmethod
    def copy_of(ids: Tensor, values: Tensor) -> "Content":
        """Of a repeated id, the last row counts."""
        ids, order = ids.sort(stable=True)
        is_last = torch.ones_like(ids, dtype=torch.bool)
        is_last[:-1] = ids[1:] != ids[:-1]
        return Content(ids[is_last], values.detach().to("cpu", torch.float32)[order[is_last]])


class Read:
    """The rows of some ids, which are on their way. `found` says which of them exist."""

    def __init__(self, table: Table, ids: Tensor) -> None:
        self._rows = torch.empty(len(ids), table.width, dtype=torch.float32, device="cpu")
        self._found = torch.empty(len(ids), dtype=torch.bool, device="cpu")
        self._future: Future[Any] = table.prefetch(ids, self._rows, found=self._found, detached=True)

    def result(self) -> tuple[Tensor, Tensor]:
        self._future.result()
        return self._rows, self._found


def stored_ids(table: Table) -> Tensor:
    # A scan does not wait for the last step, but a read does. So many ids reach every shard.
    table.prefetch(range(64 * table.client.shards), detached=True).result()
    pages = [torch.from_numpy(page) for page in table.scan_ids(65536)]
    return torch.cat([Content.empty(0).ids, *pages]).sort().values


def read_content(table: Table) -> Content:
    with table.client.pin() if has_versions(table.client) else contextlib.nullcontext():
        ids = stored_ids(table)
        return Content(ids, Read(table, ids).result()[0])


def assign(table: Table, content: Content) -> None:
    if 0 < (limit := table.info.max_rows) < len(content.ids):
        warnings.warn(
            f"'{table.name}' is given {len(content.ids)} rows, but keeps only its max_rows of {limit}",
            stacklevel=1,
        )
    table.assign(content.ids, content.values.contiguous(), detached=True).result()


def replace_all(table: Table, content: Content) -> None:
    """Rows that stay keep their optimizer state."""
    ids = stored_ids(table)
    table.delete(ids[~torch.isin(ids, content.ids)], detached=True).result()
    assign(table, content)


def fill_in(table: Table, content: Content) -> None:
    """Writes the rows that the table lacks."""
    lacking = ~Read(table, content.ids).result()[1]
    assign(table, Content(content.ids[lacking], content.values[lacking]))


def is_part_of(table: Table, content: Content, narrow: bool) -> bool:
    """Whether `content` has each of the table's rows. With `narrow`, values are compared as bfloat16."""
    ids = stored_ids(table)
    if not torch.isin(ids, content.ids).all():
        return False
    stored, given = Read(table, ids).result()[0], content.values[torch.searchsorted(content.ids, ids)]
    return torch.equal(stored, given.bfloat16().float() if narrow else given)
