"""Finds a model's variables in a job, and for a trainer creates them or fits them to the model."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from psclient import Client, ConflictError, Declaration, Dense, Info, NotFoundError, Spec, Table, Variable
from psclient.torch import _altering
from psclient.torch._entries import Entry
from psclient.torch._staging import to_host

TO_START_ANEW = "to start it anew, remove it with `psctl drop`, or use another job or prefix"


def _describe(variable: Variable) -> str:
    info = variable.info
    return f"a table of width {info.width}" if info.width else f"{info.dtype} {list(info.shape)}"


def open_variable(client: Client, entry: Entry, name: str) -> Dense | Table:
    variable, tensor = client.open(name), entry.tensor
    if rows := entry.rows:
        here = f"a table of width {rows.width}"
    else:
        here = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
    if _describe(variable) != here:
        advice = 'a trainer with existing="alter" changes its width; ' if rows and variable.info.width else ""
        raise ConflictError(f"'{name}' is {_describe(variable)}, but {here} here; {advice}{TO_START_ANEW}")
    return variable


class Declarer:
    """Declares the tensors in `specs` so, and the others as plain storage. It first alters those in
    `to_fit`."""

    def __init__(
        self, client: Client, specs: Mapping[Tensor, Spec], entries: list[Entry], to_fit: Mapping[str, Info]
    ) -> None:
        self._client, self._specs = client, specs
        fitted = [(entry, name) for entry in entries for name in to_fit.keys() & entry.variable_names]
        for entry, name in fitted:
            if not (entry.rows and to_fit[name].width):  # no alteration may lose anything before a refusal
                open_variable(client, entry, name)
        for entry, name in fitted:
            _altering.fit(client, to_fit[name], self._declaration(entry, name))
        self._declared: dict[str, Dense | Table] = {}
        untied = [self._declaration(e, e.names[0]) for e in entries if len(e.variable_names) == 1]
        # After a conflict, each is declared by itself, which settles the conflict or explains it.
        with contextlib.suppress(ConflictError):
            self._declared = {variable.name: variable for variable in client.declare_many(untied)}

    def spec_of(self, entry: Entry) -> Spec:
        return cast(Spec, {**self._specs.get(entry.tensor, {}), **(entry.rows.spec if entry.rows else {})})

    def _declaration(self, entry: Entry, name: str) -> Declaration:
        layout: Declaration
        if rows := entry.rows:
            layout = {"name": name, "width": rows.width}
        else:
            layout = {"name": name, "shape": entry.tensor.shape, "values": self._first_values(entry, name)}
        spec = self.spec_of(entry)
        if not spec.get("optimizer"):
            spec.pop("on_arrival", None)
        return cast(Declaration, {**layout, **spec})

    def _first_values(self, entry: Entry, name: str) -> Tensor:
        """A tied name starts from one that the job has, from an import or from another trainer."""
        values = to_host(entry.tensor)
        for other in entry.names:
            if other != name:
                with contextlib.suppress(NotFoundError):
                    variable = cast(Dense, open_variable(self._client, entry, other))
                    return cast(Tensor, variable.get(torch.empty_like(values), detached=True).result())
        return values

    def declare(self, entry: Entry, name: str) -> Dense | Table:
        variable = self._settle(entry, name)
        info = variable.info if entry.rows and not entry.tensor.requires_grad else None
        if info and info.optimizer and (info.expire_steps or info.expire_seconds):  # else the library warns
            warnings.warn(
                f"'{name}' is frozen and has an expiry, and reading a row does not keep it; so its rows go "
                'unless they are updated elsewhere. To keep them, declare no expiry with existing="alter"',
                stacklevel=1,
            )
        return variable

    def _settle(self, entry: Entry, name: str) -> Dense | Table:
        if name in self._declared:
            return self._declared[name]
        declaration = self._declaration(entry, name)
        try:
            return self._client.declare_many([declaration])[0]
        except ConflictError:
            variable = open_variable(self._client, entry, name)
        optimizer = declaration.get("optimizer") or ""
        if not optimizer and isinstance(entry.tensor, nn.Parameter) and variable.info.optimizer:
            return variable  # it is frozen or another optimizer's, and keeps its optimizer's state
        # An import cannot tell parameters from buffers, and a parameter that was left out has no optimizer.
        if bool(optimizer) != bool(variable.info.optimizer):
            variable.alter(optimizer=optimizer, on_arrival=declaration.get("on_arrival"))
        try:
            return self._client.declare_many([declaration])[0]
        except ConflictError as error:
            error.add_note(
                'To keep its values and change the rest: existing="alter". To give up its values: '
                'existing="overwrite".'
            )
            raise
