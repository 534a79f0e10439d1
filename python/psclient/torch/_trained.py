"""A trainer's Replica: it declares what the job lacks, settles whose values count, and takes the steps."""

import warnings
import weakref
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from psclient import Client, InvalidError, MisuseError, Spec, Variable
from psclient.torch import _existing, _remote
from psclient.torch._declaring import Declarer
from psclient.torch._entries import Entry, entries_of
from psclient.torch._existing import Existing
from psclient.torch._remote import Content
from psclient.torch._replica import Replica, listed
from psclient.torch._rows import Rows

_replicas = weakref.WeakSet["TrainedReplica"]()


class TrainedReplica(Replica):
    """The parameters in `specs` are its own. It keeps the rest of the model as plain storage."""

    _advice = 'to start from them, pass existing="overwrite", or load them again and call push()'
    _adopts = False

    def __init__(
        self, client: Client, model: nn.Module, prefix: str, specs: Mapping[Tensor, Spec], existing: Existing
    ) -> None:
        stored = {info.name: info for info in client.list()}
        entries = entries_of(model, prefix, stored)
        _check_trainable(entries, specs)
        others = [other for other in list(_replicas) if other.client is client]
        self._model = weakref.ref(model)
        self._names = {name for entry in entries for name in entry.variable_names}
        self._shared_names: set[str] = set()  # with a later model, which the next step warns of
        in_use = {name for other in others for name in other._names}
        under_prefix = {name: info for name, info in stored.items() if name.startswith(prefix)}
        _existing.compare_with_job(client, self._names, in_use, under_prefix, existing)
        changed = {name for other in others if other._model() is model for name in other._changed_names()}
        newcomers = _existing.prepare_tables(client, entries)
        if existing == "overwrite":
            _existing.check_overwritable(client, entries, stored)
            _existing.drop_optimizer_state(client, [e for e in entries if e.tensor in specs], stored)

        self._declarer = Declarer(client, specs, entries, stored if existing == "alter" else {})
        self._attach(client, entries, self._declarer.declare)
        self.mirrors = {e.tensor: mirror for e, mirror in self._mirrors.items() if e.tensor in specs}
        self.tables = {e.tensor: rows for e, rows in self._tables.items() if e.tensor in specs}
        self._stored = [mirror for e, mirror in self._mirrors.items() if e.tensor not in specs]
        self._other_tables = [rows for e, rows in self._tables.items() if e.tensor not in specs]
        if existing == "overwrite":
            for rows in newcomers:
                if not rows.edits():
                    rows.load(Content.empty(rows.width))
            self.push()
        else:
            self._take_the_jobs_values(changed)
        for rows in self._tables.values():
            rows.replica = self
        for other in others:
            if other._model() is not model:
                other._shared_names |= other._trained_names() & self._trained_names()
        _replicas.add(self)
        client._before_completing.append(weakref.WeakMethod(self._commit_at_the_end))

    # ---- The beginning ----

    def _changed_names(self) -> list[str]:
        """The dense parameters that the user has written to, or has replaced with their modules."""
        model = self._model()
        current = set(model.parameters()) if model else set()
        return [
            m.entry.name for tensor, m in self.mirrors.items() if tensor not in current or m.has_changed()
        ]

    def _trained_names(self) -> set[str]:
        return {
            variable.name
            for tensor in (*self.mirrors, *self.tables)
            for variable in self.variables_of(tensor)
        }

    def _wire_of(self, entry: Entry) -> object:
        return self._declarer.spec_of(entry).get("wire")

    def _uses_local_rows(self, rows: Rows) -> bool:
        """Rows that were set are initial values for the ids that the table lacks. Of loaded ones, all count
        or none."""
        if not super()._uses_local_rows(rows):
            return False
        if (local := rows.edits()) and rows.table:
            _remote.fill_in(rows.table, local.all() if local.is_whole else local.changes())
        return True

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

    def adopt_what_was_loaded(self) -> None:
        """Has the next step store the whole model. In a sync run that needs no barrier, if all have loaded
        it."""
        has_edits = bool(self.changed_parameter()) or any(rows.edits() for rows in self._tables.values())
        self._adopts = has_edits and (self.client._is_sole_trainer or self.client._place.mode == "sync")

    def pull(self) -> None:
        self._adopts = False
        super().pull()

    def check_changes(self) -> None:
        """Refuses a change that a step cannot store."""
        if self._shared_names:
            warnings.warn(
                f"another model's optimizer trains {listed(sorted(self._shared_names))} too, so the two "
                "share them; if they are different models, give each a prefix=",
                stacklevel=1,
            )
            self._shared_names = set()
        if self._adopts:
            return
        if name := self.changed_parameter():
            raise MisuseError(
                f"'{name}' was changed here, which this step would undo; call the optimizer's push() to "
                "keep the change, or pull() to drop it"
            )
        self.check_rows()

    def check_rows(self) -> None:
        for rows in self._tables.values():
            if rows.local and rows.edits() and not rows.may_commit_alone():
                raise MisuseError(
                    f"{rows.name()} was changed here; call the optimizer's push() in every trainer to keep "
                    "the change, or pull() to drop it"
                )

    def store_changes(self) -> None:
        """Stores rows that were loaded or set, and in rank 0 the changed tensors that take no gradients."""
        for mirror in self._mirrors.values() if self._adopts else ():
            mirror.assign()
            mirror.entry.take_note_of_loading()
        self._adopts = False
        for rows in self._tables.values():
            if rows.local:
                rows.commit()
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
        for ahead in dict.fromkeys(ahead for rows in tables for ahead in rows.aheads):
            ahead.stepped(id(self))
        try:
            self._read(
                m for tensor, m in self.mirrors.items() if tensor.requires_grad or tensor.grad is not None
            )
        finally:
            for rows in tables:
                if rows.local and not rows.edits():
                    rows.forget_local()
                rows.was_read = rows.local is not None

    def _commit_at_the_end(self) -> None:
        """Stores rows that no step has followed, unless that leaves half a model, or others may train."""
        if any(rows.replica is not self for rows in self._tables.values()):
            return  # a later optimizer of the model sees to it
        loaded = [
            e.name for e, m in self._mirrors.items() if e.take_note_of_loading() and m.differs_from_job()
        ]
        if not loaded and self.client._is_sole_trainer:
            for rows in self._tables.values():
                rows.commit()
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
