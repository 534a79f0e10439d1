"""A module as the local copy of a job's variables, which have the names of its state_dict."""

import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import cast

import torch
from torch import Tensor, nn

from psclient import Client, Dense, NotFoundError, Table, Version
from psclient.torch import _remote
from psclient.torch._declaring import open_variable
from psclient.torch._entries import Entry, entries_of
from psclient.torch._mirror import Mirror, mirror_of
from psclient.torch._rows import Rows
from psclient.torch._staging import landings_for, read_all
from psclient.torch._versions import Versions, has_versions


def listed(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:20]) + (f" and {len(quoted) - 20} more" if len(quoted) > 20 else "")


class Replica:
    """Fills `model` from a job that has it already, and attaches its embeddings to their tables.

    It creates nothing, so it suits an observer that evaluates or serves the model. If the client reads from
    followers, each forward pass of the model sees one version, the newest, in its parameters and its rows.
    """

    _versions: Versions | None = None

    _advice = "call push() to put them into the job, or use the model without a Replica"

    def __init__(self, client: Client, model: nn.Module, *, prefix: str = "") -> None:
        entries = entries_of(model, prefix, {info.name for info in client.list()})
        self._attach(client, entries, lambda entry, name: open_variable(client, entry, name))
        self._take_the_jobs_values()
        if has_versions(client):
            self._versions = Versions(client, self._pull)
            self._versions.wrap_forward(model)
            self.pull()

    def pin(self) -> AbstractContextManager[Version]:
        """Keeps the model at the newest version for a `with` block: for several passes, or other methods."""
        return (self._versions or self.client).pin()

    @property
    def version(self) -> Version | None:
        """Of the model's parameters, if they come from followers."""
        return self._versions.loaded if self._versions else None

    def _attach(
        self, client: Client, entries: list[Entry], find: Callable[[Entry, str], Dense | Table]
    ) -> None:
        self.client = client
        self._mirrors: dict[Entry, Mirror] = {}
        self._tables: dict[Entry, Rows] = {}
        found = {entry: [find(entry, name) for name in entry.variable_names] for entry in entries}
        for entry, variables in found.items():
            if rows := entry.rows:
                rows.attach(cast(Table, variables[0]), entry.names[1:], self._wire_of(entry))
                self._tables[entry] = rows
            else:
                self._mirrors[entry] = mirror_of(client, entry, cast(list[Dense], variables))
        self._landings = landings_for(client, (entry.tensor for entry in self._mirrors))

    def _wire_of(self, entry: Entry) -> object:
        return None

    def _take_the_jobs_values(self, changed: Collection[str] = ()) -> None:
        """Pulls, and warns of values that this drops, if they were loaded or are among the `changed`."""
        noted = [entry for entry in self._mirrors if entry.take_note_of_loading() or entry.name in changed]
        loaded = {entry: entry.tensor.detach().clone() for entry in noted}
        unused = [entry.names[0] for entry, rows in self._tables.items() if not self._uses_local_rows(rows)]
        self.pull()
        unused += [entry.name for entry, values in loaded.items() if not self._has_values(entry, values)]
        if unused:
            warnings.warn(
                f"the values that were loaded or set in {listed(unused)} are not used, since job "
                f"'{self.client._place.job}' has others; {self._advice}",
                stacklevel=4,
            )

    def _has_values(self, entry: Entry, values: Tensor) -> bool:
        read = entry.tensor.detach()
        if self._wire_of(entry):
            read, values = read.bfloat16(), values.bfloat16()
        return bool(torch.isclose(read, values, rtol=0, atol=0, equal_nan=True).all())

    def _uses_local_rows(self, rows: Rows) -> bool:
        """False if rows were loaded, and the table has others."""
        assert rows.table and rows.seeding
        local = rows.edits()
        return not (local and local.was_loaded) or _remote.is_part_of(
            rows.table, local.all(), rows.seeding.narrow
        )

    def pull(self) -> None:
        """Reads all parameters and buffers. Embeddings read their rows when they are called."""
        if self._versions:
            self._versions.run(lambda: None)
        else:
            self._pull()

    def _pull(self) -> None:
        try:
            for rows in self._tables.values():
                rows.was_read = False
                rows.refresh()
            self._read(self._mirrors.values())
        except NotFoundError as error:
            error.add_note("If the job has started over, make the model and its optimizer anew.")
            raise
        for entry in self._mirrors:
            entry.take_note_of_loading()

    def push(self) -> None:
        """Overwrites the job's parameters and buffers with the model's, and its tables with rows that were
        loaded or set. Optimizer state stays.

        If one trainer calls it, all must; in a sync run they then have the lowest rank's values.
        """
        meet(self.client)  # nobody is still reading the values of the last step
        for mirror in self._mirrors.values():
            mirror.assign()
        for rows in self._tables.values():
            rows.commit()
        meet(self.client)
        self.pull()
        meet(self.client)  # nor these, when rank 0 next stores its buffers

    def _read(self, mirrors: Iterable[Mirror]) -> None:
        mirrors = list(mirrors)
        try:
            pairs = [(mirror.variables[-1], mirror.entry.tensor) for mirror in mirrors]
            read_all(self.client, pairs, self._landings)
        finally:
            for mirror in mirrors:
                mirror.mark_as_stored()


def meet(client: Client) -> None:
    if client.rank >= 0:
        client.barrier()
    client.wait()
