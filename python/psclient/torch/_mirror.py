"""A dense tensor as the local copy of its variables."""

import weakref

import torch
from torch import Tensor, nn

from psclient import Client, Dense, InvalidError
from psclient.torch._entries import Entry
from psclient.torch._staging import to_host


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

    def differs_from_job(self) -> bool:
        """Not every write changes a value: DistributedDataParallel begins by writing what is there."""
        if not self.has_changed():
            return False
        values = to_host(self.entry.tensor)
        if not torch.equal(values, self.variables[-1].get(torch.empty_like(values), detached=True).result()):
            return True
        self.mark_as_stored()
        return False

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


# Several optimizers over one model share its mirrors, or each would take the others' steps for the user's
# changes.
_mirrors = weakref.WeakValueDictionary[tuple[int, int, str], Mirror]()


def mirror_of(client: Client, entry: Entry, variables: list[Dense]) -> Mirror:
    key = id(client), id(entry.tensor), entry.name
    if not (mirror := _mirrors.get(key)) or mirror.entry.tensor is not entry.tensor:
        mirror = _mirrors[key] = Mirror(entry, variables)
    return mirror
