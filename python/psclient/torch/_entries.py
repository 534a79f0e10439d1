"""The tensors of a module's state_dict, each with all of its names and the places that hold it."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from psclient import InvalidError
from psclient.torch._embedding import TableModule
from psclient.torch._staging import check_output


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
    def embeddings(self) -> list[TableModule]:
        return [module for module, key in self.holders if isinstance(module, TableModule) and key == "weight"]

    def check(self) -> None:
        if not self.holders:
            raise InvalidError(f"'{self.name}' is in the state_dict, but is neither a parameter nor a buffer")
        if not self.embeddings:
            check_output(self.name, self.tensor)
        elif len(self.embeddings) < len(self.holders):
            raise InvalidError(
                f"{' and '.join(self.names)} tie a table to a dense tensor; use torch.nn.Embedding for that"
            )
        for module in self.embeddings:
            module._check_weight(self.name)


def entries_of(model: nn.Module, prefix: str) -> list[Entry]:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"this takes the model, whose state_dict names the variables, not {type(model).__name__}"
        )
    model = getattr(model, "_orig_mod", model)  # torch.compile() would put that before every name
    entries: dict[int, Entry] = {}
    for name, value in model.state_dict(prefix=prefix, keep_vars=True).items():
        entries.setdefault(id(value), Entry()).names.append(name)
    for module in model.modules():
        for key, tensor in (module._parameters | module._buffers).items():
            if tensor is not None and id(tensor) in entries:
                entries[id(tensor)].holders.append((module, key))
    for entry in entries.values():
        entry.check()
    return list(entries.values())
