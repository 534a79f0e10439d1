"""The gradient of a table's rows, between backward() and the step."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from psclient import InvalidError, Table
from psclient.torch._staging import to_host


class SharedGradient(Protocol):
    """What one backward pass of a collection gave, for all of its tables."""

    def rows_of(self, table: int) -> tuple[Tensor, Tensor]: ...
    def send(self, tables: list[int]) -> None: ...


# Distinct ids in order with a row for each, or a table's number in a shared gradient.
Term: TypeAlias = tuple[Tensor, Tensor] | tuple[SharedGradient, int]


class RowGradient:
    """Terms are summed only when somebody looks, or when there are several to send."""

    def __init__(self, is_captured: bool = False) -> None:
        self.terms: list[Term] = []
        self.is_captured = is_captured  # by torch.autograd.grad(), in place of being accumulated

    def add(self, term: Term, accumulator: Any) -> None:
        """For a backward pass, which may have been asked for other gradients than this one."""
        if self.is_captured or torch._C._will_engine_execute_node(accumulator):
            self.terms.append(term)

    def sum(self) -> tuple[Tensor, Tensor] | None:
        """The distinct ids in order, and their rows, which may be changed in place."""
        terms = self.terms
        if len(terms) > 1 or (terms and not isinstance(terms[0][0], Tensor)):
            pairs: list[Any] = [
                term if isinstance(term[0], Tensor) else term[0].rows_of(term[1]) for term in terms
            ]
            with torch.inference_mode(False), torch.no_grad():
                ids, places = torch.unique(torch.cat([ids for ids, _ in pairs]), return_inverse=True)
                rows = torch.cat([rows for _, rows in pairs])
                total = rows.new_zeros(len(ids), rows.shape[1]).index_add_(0, places.to(rows.device), rows)
            terms[:] = [(ids, total)] if len(ids) else []
        return terms[0] if terms else None  # type: ignore[return-value]

    def move(self, device: torch.device) -> None:
        """A shared gradient stays on the host until somebody looks."""
        self.terms[:] = [
            (term[0], term[1].to(device)) if isinstance(term[1], Tensor) else term for term in self.terms
        ]

    def set(self, rows: Tensor | None) -> None:
        if rows is None:
            self.terms.clear()
        elif (total := self.sum()) and total[1].shape == rows.shape:
            self.terms[0] = total[0], rows
        else:
            raise InvalidError(
                "the gradient of a psclient.torch embedding has a row for each id that was looked up; only "
                "those rows can be replaced"
            )


def send_gradients(pairs: Iterable[tuple[Table, RowGradient]]) -> None:
    """Each table gets one call, and the tables of a collection leave together."""
    shared: dict[SharedGradient, list[int]] = {}
    for table, gradient in pairs:
        terms: list[Any] = gradient.terms
        if len(terms) == 1 and type(terms[0][1]) is int:
            shared.setdefault(terms[0][0], []).append(terms[0][1])
        elif total := gradient.sum():
            table.send(total[0], to_host(total[1]))
    for whole, tables in shared.items():
        whole.send(tables)
