"""Fetching each batch's rows while the batch before it is being worked on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from psclient.torch._names import wrapped_by

B = TypeVar("B")


class Prefetcher(Generic[B]):
    """Gives the batches of `loader`, and has the rows of each next one on their way.

    `inputs` has embeddings or collections, each with a function from a batch to its input. In training the
    rows are asked for right behind the step, so results do not change. With `stale` they lack that step.
    """

    def __init__(
        self, loader: Iterable[B], inputs: Mapping[nn.Module, Callable[[B], Any]], *, stale: bool = False
    ) -> None:
        self.loader, self.stale = loader, stale
        self._inputs: list[tuple[Any, Callable[[B], Any]]] = []
        for module, select in inputs.items():
            while attribute := wrapped_by(module):
                module = getattr(module, attribute)
            if not hasattr(module, "_prefetch"):
                raise TypeError(
                    "a Prefetcher takes psclient.torch's embeddings and collections, not "
                    f"{type(module).__name__}"
                )
            self._inputs.append((module, select))

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[B]:
        batches = iter(self.loader)
        try:
            current = next(batches)
        except StopIteration:
            return
        for following in batches:
            for module, select in self._inputs:
                module._prefetch(select(following), self.stale, module.training and torch.is_grad_enabled())
            yield current
            current = following
        yield current
