"""The tensors of a module's state_dict, each with all of its names and the places that hold it."""

from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from psclient import InvalidError
from psclient.torch import _loading
from psclient.torch._embedding import TableModule
from psclient.torch._names import names_for
from psclient.torch._rows import Rows
from psclient.torch._staging import check_output
from psclient.torch._weight import Weight


@dataclass(eq=False)
class Entry:
    """A tied tensor has several names. `name` is the last, which is the one that load_state_dict() keeps."""

    holders: list[tuple[nn.Module, str]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[-1]

    @property
    def tensor(self) -> Tensor:
        """Looked up each time, since a module may rebind a buffer, as to() does."""
        tensor: Tensor = getattr(*self.holders[-1])
        return tensor

    @property
    def rows(self) -> Rows | None:
        tensor = self.tensor
        return tensor.rows if isinstance(tensor, Weight) else None

    @property
    def variable_names(self) -> list[str]:
        """Tied embeddings share one table."""
        return self.names[:1] if self.rows else self.names

    def take_note_of_loading(self) -> bool:
        notes = [_loading.take_note(module, key) for module, key in self.holders]
        return any(notes)

    def check(self) -> None:
        if not self.holders:
            raise InvalidError(f"'{self.name}' is in the state_dict, but is neither a parameter nor a buffer")
        if not (rows := self.rows):
            check_output(self.name, self.tensor)
        elif not all(isinstance(module, TableModule) for module, _ in self.holders):
            raise _tied_to_dense(self.names)
        elif rows.dtype != torch.float32:
            raise InvalidError(f"'{self.name}' is {rows.dtype}, but rows are float32")


def _tied_to_dense(names: list[str]) -> InvalidError:
    return InvalidError(
        f"{' and '.join(names)} tie a table to a dense tensor; use torch.nn.Embedding for that, or multiply "
        "by the embedding's weight in forward()"
    )


def _check_assigned(entries: dict[int, Entry]) -> None:
    """A Parameter that is assigned to an embedding gives only its values, which cannot keep a tie."""
    takers: dict[int, Entry] = {}
    for entry in entries.values():
        weight = entry.tensor
        if isinstance(weight, Weight) and weight.given and (given := weight.given()) is not None:
            if id(given) in entries:
                raise _tied_to_dense(entry.names + entries[id(given)].names)
            if (other := takers.setdefault(id(given), entry)) is not entry:
                raise InvalidError(
                    f"'{other.name}' and '{entry.name}' were assigned one Parameter; to tie them, assign the "
                    "weight of one to the other"
                )


def entries_of(model: nn.Module, prefix: str, stored: Collection[str]) -> list[Entry]:
    """`stored` has the names of the job's variables."""
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"this takes the model, whose state_dict names the variables, not {type(model).__name__}"
        )
    for module in model.modules():
        if any(base.__name__ in ("FullyShardedDataParallel", "FSDPModule") for base in type(module).__mro__):
            raise InvalidError("the servers shard the model, so it takes no FSDP; leave that out")
    state = model.state_dict(keep_vars=True)
    names = names_for(model, state, prefix, stored)
    entries: dict[int, Entry] = {}
    for key, value in state.items():
        entries.setdefault(id(value), Entry()).names.append(names[key])
    for module in model.modules():
        for key, tensor in (module._parameters | module._buffers).items():
            if tensor is not None and id(tensor) in entries:
                entries[id(tensor)].holders.append((module, key))
    for entry in entries.values():
        entry.check()
    _check_assigned(entries)
    return list(entries.values())
