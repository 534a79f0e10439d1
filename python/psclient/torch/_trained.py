"""A trainer's Replica: it declares what the job lacks, settles whose values count, and takes the steps."""

import contextlib
import warnings
import weakref
from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from psclient import Client, ConflictError, Info, InvalidError, MisuseError, Spec, Variable
from psclient.torch import _remote
from psclient.torch._declaring import Declarer, open_variable
from psclient.torch._entries import Entry, entries_of
from psclient.torch._remote import Content
from psclient.torch._replica import Replica, listed, meet
from psclient.torch._rows import Rows

Existing = Literal["resume", "overwrite", "error"]

_replicas = weakref.WeakSet["TrainedReplica"]()


class TrainedReplica(Replica):
    """The parameters in `specs` are its own. It keeps the rest of the model as plain storage."""

    _advice = 'to start from them, pass existing="overwrite", or load them again and call push()'

    def __init__(
        self, client: Client, model: nn.Module, prefix: str, specs: Mapping[Tensor, Spec], existing: Existing
    ) -> None:
        if existing not in ("resume", "overwrite", "error"):
            raise InvalidError(f'existing is "resume", "overwrite" or "error", not {existing!r}')
        stored = {info.name: info for info in client.list()}
        entries = entries_of(model, prefix, stored)
        _check_trainable(entries, specs)
        self.names = {name for entry in entries for name in entry.variable_names}
        if client.steps:
            self._compare_with_job(
                client, {n: i for n, i in stored.items() if n.startswith(prefix)}, existing
            )
        for entry in entries:
            if entry.rows:
                _bring_rows_along(client, entry.rows, entry.names[0])
        if existing == "overwrite":
            _drop_optimizer_state(client, [entry for entry in entries if entry.tensor in specs], stored)

        self._declarer = Declarer(client, specs, entries)
        self._attach(client, entries, self._declarer.declare)
        self.mirrors = {e.tensor: mirror for e, mirror in self._mirrors.items() if e.tensor in specs}
        self.tables = {e.tensor: rows for e, rows in self._tables.items() if e.tensor in specs}
        self._stored = [mirror for e, mirror in self._mirrors.items() if e.tensor not in specs]
        self._other_tables = [rows for e, rows in self._tables.items() if e.tensor not in specs]
        if existing == "overwrite":
            self._overwrite()
        else:
            self._take_the_jobs_values()
        for rows in self._tables.values():
            rows.replica = self
        _replicas.add(self)
        client._before_completing.append(weakref.WeakMethod(self._commit_at_the_end))

    # ---- The beginning ----

    def _compare_with_job(self, client: Client, stored: Mapping[str, Info], existing: Existing) -> None:
        job = f"job '{client._place.job}', which has taken {client.steps} steps,"
        if existing == "error" and (known := sorted(self.names & stored.keys())):
            raise ConflictError(
                f"{job} has {listed(known)} already; use another job, or pass "
                'existing="resume" or "overwrite"'
            )
        in_use = self.names.union(*(other.names for other in list(_replicas) if other.client is client))
        unused = [name for name, info in stored.items() if info.optimizer and name not in in_use]
        new = sorted(self.names - stored.keys()) if stored and existing != "overwrite" else []
        findings = [f"has trained {listed(unused)}, which this model does not use"] if unused else []
        findings += [f"has no {listed(new)}, which start anew"] if new else []
        if findings:
            warnings.warn(f"{job} {', and '.join(findings)}", stacklevel=5)

    def _wire_of(self, entry: Entry) -> object:
        return self._declarer.spec_of(entry).get("wire")

    def _uses_local_rows(self, rows: Rows) -> bool:
        """Rows that were set are initial values, for whatever ids the table lacks. Loaded ones count all or
        none."""
        if not super()._uses_local_rows(rows):
            return False
        if (local := rows.edits()) and rows.table:
            _remote.fill_in(rows.table, local.all() if local.is_whole else local.changes())
        return True

    def _overwrite(self) -> None:
        for rows in self._tables.values():
            if not rows.edits() and not rows.was_attached:
                rows.load(Content.empty(rows.width))
        self.push()

    # ---- Steps ----

    def variables_of(self, parameter: Tensor) -> list[Variable]:
        if rows := self.tables.get(parameter):
            assert rows.table
            return [rows.table]
        return [*self.mirrors[parameter].variables]

    def changed_parameter(self) -> str | None:
        """A trained one that the user has written to."""
        changed = (
            m.entry.name
            for m in self.mirrors.values()
            if m.entry.tensor.requires_grad and m.differs_from_job()
        )
        return next(changed, None)

    def has_edits(self) -> bool:
        return bool(self.changed_parameter()) or any(rows.edits() for rows in self._tables.values())

    def store_changes(self) -> None:
        """Stores rows that were loaded or set, and in rank 0 the changed tensors that take no gradients."""
        for rows in self._tables.values():
            if rows.local:
                rows.commit(is_collective=False)
        if self.client.rank == 0:
            frozen = [mirror for tensor, mirror in self.mirrors.items() if not tensor.requires_grad]
            for mirror in self._stored + frozen:
                if mirror.has_changed():
                    mirror.assign()

    def _own_and_ownerless_tables(self) -> list[Rows]:
        return [
            *self.tables.values(),
            *(rows for rows in self._other_tables if not (rows.trainer and rows.trainer())),
        ]

    def drop_row_gradients(self) -> None:
        for rows in self._own_and_ownerless_tables():
            rows.gradient.terms.clear()

    def finish_step(self, weight: float, skip: bool, state: bytes | None) -> None:
        """Takes the step, and returns once the model has the new values."""
        self.client.step(weight=weight, skip=skip, state=state)
        tables = self._own_and_ownerless_tables()
        for ahead in {id(ahead): ahead for rows in tables for ahead in rows.aheads}.values():
            ahead.stepped(id(self))
        try:
            self._read(
                m for tensor, m in self.mirrors.items() if tensor.requires_grad or tensor.grad is not None
            )
        finally:
            for rows in tables:
                if rows.local and not rows.edits():
                    rows.forget_local()

    def _commit_at_the_end(self) -> None:
        """Rows that no step has followed are stored too, unless the job would then have only part of a
        model."""
        if any(rows.replica is not self for rows in self._tables.values()):
            return  # a later optimizer of the model sees to it
        loaded = [
            e.name for e, m in self._mirrors.items() if e.take_note_of_loading() and m.differs_from_job()
        ]
        if not loaded:
            with contextlib.suppress(MisuseError):
                for rows in self._tables.values():
                    rows.commit(is_collective=False)
        if unused := [entry.names[0] for entry, rows in self._tables.items() if rows.edits()] + loaded:
            warnings.warn(
                f"the values that were loaded or set in {listed(unused)} are not in job "
                f"'{self.client._place.job}', since no push() followed",
                stacklevel=3,
            )


def _check_trainable(entries: list[Entry], specs: Mapping[Tensor, Spec]) -> None:
    if specs.keys() - {entry.tensor for entry in entries}:
        raise InvalidError("a parameter that is to be optimized is not in the model's state_dict")
    for entry in entries:
        if (tensor := entry.tensor) in specs and tensor.dtype != torch.float32:
            raise InvalidError(
                f"'{entry.name}' is {tensor.dtype}, but psd trains float32; autocast mixes precisions"
            )


def _bring_rows_along(client: Client, rows: Rows, name: str) -> None:
    """A model that comes from another job or prefix brings its rows, as it brings its dense parameters."""
    table = rows.source if rows.table or rows.began_attached else None
    rows.was_attached = bool(table and table.name == name and table.client._place.has_job_of(client._place))
    if not table or rows.was_attached or ((local := rows.edits()) and local.is_whole):
        return
    if not table.client.closed:
        rows.load(rows.content())
    else:
        rows.local = None
        warnings.warn(
            f"'{name}' goes on without the rows that it had in job '{table.client._place.job}', whose "
            "client is closed; to keep them, take the model's state_dict() before that, and load it",
            stacklevel=5,
        )


def _drop_optimizer_state(client: Client, entries: list[Entry], stored: Mapping[str, Info]) -> None:
    """All trainers do so, between two barriers. Declaring then gives the variables their optimizers anew."""
    meet(client)
    for entry in entries:
        for name in entry.variable_names:
            if name in stored and stored[name].optimizer:
                open_variable(client, entry, name).alter(optimizer="")
    meet(client)
