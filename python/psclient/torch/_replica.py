"""A module as the local copy of a job's variables, which have the names of its state_dict."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from psclient import (
    Client,
    ConflictError,
    Declaration,
    Dense,
    InvalidError,
    NotFoundError,
    Spec,
    Table,
    Variable,
)
from psclient.torch._entries import Entry, entries_of
from psclient.torch._rows import Rows
from psclient.torch._staging import landings_for, read_all, to_host


class Mirror:
    """A tensor and its dense variables: one for each name, and all get the same writes."""

    def __init__(self, entry: Entry, variables: list[Dense]) -> None:
        self.entry, self.variables = entry, variables
        self._version = -1
        self._shadow: Tensor | None = None

    def mark_as_stored(self) -> None:
        """Batch norm leaves its buffers' version counters alone, so buffers are compared with a copy."""
        tensor = self.entry.tensor
        if isinstance(tensor, nn.Parameter):
            self._version = tensor._version
        else:
            self._shadow = tensor.detach().clone()

    def has_changed(self) -> bool:
        tensor = self.entry.tensor
        if self._shadow is None:
            return tensor._version != self._version
        return tensor.device != self._shadow.device or not torch.equal(tensor, self._shadow)

    def assign(self) -> None:
        values = to_host(self.entry.tensor)
        for variable in self.variables:
            variable.assign(values)
        self.mark_as_stored()

    def send(self, gradient: Tensor) -> None:
        if gradient.layout is not torch.strided:
            raise InvalidError(f"'{self.entry.name}' has a sparse gradient; use psclient.torch.Embedding")
        gradient = to_host(gradient)
        for variable in self.variables:
            variable.send(gradient)


class Replica:
    """Fills `model` from a job that has it already, and attaches its embeddings to their tables.

    It creates nothing, so it suits an observer that evaluates or serves the model.
    """

    def __init__(self, client: Client, model: nn.Module, *, prefix: str = "") -> None:
        self.client = client
        self._mirrors: dict[Entry, Mirror] = {}
        self._tables: dict[Entry, Rows] = {}
        for entry in self._entries(model, prefix):
            if entry.embeddings:
                rows = Rows(self._find_table(entry), entry.embeddings[0].weight, entry.names[1:])
                self._tables[entry] = rows
                for module in entry.embeddings:
                    module._attach(rows)
            else:
                self._mirrors[entry] = Mirror(entry, [self._find_dense(entry, name) for name in entry.names])
        self._landings = landings_for(client, (entry.tensor for entry in self._mirrors))
        self.pull()

    def _entries(self, model: nn.Module, prefix: str) -> list[Entry]:
        return entries_of(model, prefix)

    def _find_table(self, entry: Entry) -> Table:
        table, width = self.client.open(entry.names[0]), entry.embeddings[0].embedding_dim
        if not isinstance(table, Table) or table.width != width:
            raise ConflictError(f"'{table.name}' is {_describe(table)}, but a table of width {width} here")
        return table

    def _find_dense(self, entry: Entry, name: str) -> Dense:
        variable, tensor = self.client.open(name), entry.tensor
        here = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
        if not isinstance(variable, Dense) or _describe(variable) != here:
            raise ConflictError(f"'{name}' is {_describe(variable)}, but {here} here")
        return variable

    def pull(self) -> None:
        """Reads all parameters and buffers. Embeddings read their rows when they are called."""
        for rows in self._tables.values():
            rows.forget_fetches()
        try:
            self._read(self._mirrors.values())
        except NotFoundError as error:
            error.add_note("If the job has started over, make the model and its optimizer anew.")
            raise

    def push(self) -> None:
        """Overwrites the job's parameters and buffers with the model's. Optimizer state stays.

        If one trainer calls it, all must; in a sync run they then have the lowest rank's values.
        """
        self._meet()  # nobody is still reading the values of the last step
        for mirror in self._mirrors.values():
            mirror.assign()
        self._meet()
        self.pull()
        self._meet()  # nor these, when rank 0 next stores its buffers

    def _meet(self) -> None:
        if self.client.rank >= 0:
            self.client.barrier()
        self.client.wait()

    def _read(self, mirrors: Iterable[Mirror]) -> None:
        mirrors = list(mirrors)
        try:
            pairs = [(mirror.variables[-1], mirror.entry.tensor) for mirror in mirrors]
            read_all(self.client, pairs, self._landings)
        finally:
            for mirror in mirrors:
                mirror.mark_as_stored()


class TrainedReplica(Replica):
    """A trainer's. It declares what the job lacks: the parameters in `specs` so, and the rest as storage."""

    def __init__(self, client: Client, model: nn.Module, prefix: str, specs: Mapping[Tensor, Spec]) -> None:
        self._specs = specs
        self._declared: dict[str, Variable] = {}
        super().__init__(client, model, prefix=prefix)
        self.mirrors = {e.tensor: mirror for e, mirror in self._mirrors.items() if e.tensor in specs}
        self.tables = {e.tensor: rows for e, rows in self._tables.items()}
        self._stored = [mirror for e, mirror in self._mirrors.items() if e.tensor not in specs]

    def _entries(self, model: nn.Module, prefix: str) -> list[Entry]:
        entries = entries_of(model, prefix)
        if self._specs.keys() - {entry.tensor for entry in entries}:
            raise InvalidError("a parameter that is to be optimized is not in the model's state_dict")
        for entry in entries:
            if (tensor := entry.tensor) in self._specs and tensor.dtype != torch.float32:
                raise InvalidError(
                    f"'{entry.name}' is {tensor.dtype}, but psd trains float32; autocast mixes precisions"
                )
        self._declare_together([entry for entry in entries if entry.embeddings or len(entry.names) == 1])
        return entries

    def _spec_of(self, entry: Entry) -> Spec:
        own = entry.embeddings[0].spec if entry.embeddings else {}
        return cast(Spec, {**self._specs.get(entry.tensor, {}), **own})

    def _declaration_of(self, entry: Entry) -> Declaration:
        layout: Declaration
        if entry.embeddings:
            layout = {"name": entry.names[0], "width": entry.embeddings[0].embedding_dim}
        else:
            layout = {"name": entry.name, "shape": entry.tensor.shape, "values": to_host(entry.tensor)}
        return cast(Declaration, {**layout, **self._spec_of(entry)})

    def _declare_together(self, entries: list[Entry]) -> None:
        """After a conflict, each is declared by itself, which settles the conflict or explains it."""
        declarations = [self._declaration_of(entry) for entry in entries]
        with contextlib.suppress(ConflictError):
            self._declared = {variable.name: variable for variable in self.client.declare_many(declarations)}

    def _find_table(self, entry: Entry) -> Table:
        if isinstance(table := self._declared.get(entry.names[0]), Table):
            return table
        try:
            return self.client.declare_table(
                entry.names[0], entry.embeddings[0].embedding_dim, **self._spec_of(entry)
            )
        except ConflictError as error:
            table = super()._find_table(entry)
            if entry.tensor not in self._specs and table.info.optimizer:
                return table  # it is frozen, and keeps its optimizer's state for the day it thaws
            error.add_note("A table cannot be altered: export it, drop it, and import it with --optimizer.")
            raise

    def _first_values(self, entry: Entry, name: str) -> Tensor:
        """A tied name starts from one that the job has, from an import or from another trainer."""
        values = to_host(entry.tensor)
        for other in entry.names:
            if other != name:
                with contextlib.suppress(NotFoundError):
                    variable = super()._find_dense(entry, other)
                    return cast(Tensor, variable.get(torch.empty_like(values), detached=True).result())
        return values

    def _find_dense(self, entry: Entry, name: str) -> Dense:
        if isinstance(variable := self._declared.get(name), Dense):
            return variable
        tensor, values, spec = entry.tensor, self._first_values(entry, name), self._spec_of(entry)
        try:
            return self.client.declare_dense(name, tensor.shape, values=values, **spec)
        except ConflictError:
            variable = super()._find_dense(entry, name)
        if not spec and isinstance(tensor, nn.Parameter):
            return variable  # it is frozen, and keeps its optimizer's state for the day it thaws
        # An import cannot tell parameters from buffers, and a parameter that was left out has no optimizer.
        if not spec or not variable.info.optimizer:
            try:
                variable.alter(optimizer=spec.get("optimizer") or "")
            except ConflictError:
                if not spec or not self.client.open(name).info.optimizer:  # else another trainer was first
                    raise
        try:
            return self.client.declare_dense(name, tensor.shape, **spec)
        except ConflictError as error:
            error.add_note(f"To give up that optimizer's state: psctl alter {name} --no-optimizer")
            raise

    def variables_of(self, parameter: Tensor) -> list[Variable]:
        return (
            [self.tables[parameter].table]
            if parameter in self.tables
            else [*self.mirrors[parameter].variables]
        )

    def store_buffers(self) -> None:
        """Rank 0 stores what has changed and takes no gradients. The others' stay their own."""
        if self.client.rank == 0:
            frozen = [mirror for tensor, mirror in self.mirrors.items() if not tensor.requires_grad]
            for mirror in self._stored + frozen:
                if mirror.has_changed():
                    mirror.assign()

    def finish_step(self, weight: float, skip: bool, state: bytes | None) -> None:
        """Takes the step, and returns once the model has the new values."""
        self.client.step(weight=weight, skip=skip, state=state)
        for rows in self.tables.values():
            rows.stepped()
        self._read(
            mirror
            for tensor, mirror in self.mirrors.items()
            if tensor.requires_grad or tensor.grad is not None
        )


def _describe(variable: Variable) -> str:
    info = variable.info
    return f"a table of width {info.width}" if info.width else f"{info.dtype} {list(info.shape)}"
