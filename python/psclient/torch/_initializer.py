"""A table's initializer, for computing here what the servers would give for an id without a row."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from psclient import InvalidError, hash_ids
from psclient.torch._portable import CHUNK, GOLDEN_GAMMA, initial_rows, mix, signed
from psclient.torch._settings import parse

_SETTINGS: dict[str, dict[str, float]] = {
    "zeros": {},
    "constant": {"val": 0},
    "uniform": {"a": 0, "b": 1},
    "normal": {"mean": 0, "std": 1},
}


class Seeding(NamedTuple):
    """All that the initial values depend on. `narrow` says that they are rounded to bfloat16."""

    name: str
    init: str
    seed: int
    narrow: bool

    def arguments(self, zeros: bool = False) -> tuple[str, float, float, int, bool]:
        """For initial_rows()."""
        kind = "zeros" if zeros or not self.init else self.init.partition("(")[0].strip()
        given = {} if kind == "zeros" else parse(self.init)
        if kind not in _SETTINGS or given.keys() - _SETTINGS[kind].keys():
            raise InvalidError(
                "the initializer is zeros, constant(val), uniform(a, b) or normal(mean, std), not "
                f"{self.init!r}"
            )
        a, b, *_ = *(_SETTINGS[kind] | given).values(), 0, 0
        key = mix(torch.tensor(signed(int(hash_ids(self.name)) + self.seed * GOLDEN_GAMMA), device="cpu"))
        return kind, float(a), float(b), int(key), self.narrow


def all_initial_rows(count: int, width: int, arguments: tuple[Any, ...]) -> Tensor:
    chunks = torch.split(torch.arange(count, device="cpu"), CHUNK)
    return torch.cat([initial_rows(chunk, width, *arguments) for chunk in chunks])


def is_narrow(dtype: object) -> bool:
    return str(dtype).endswith("bfloat16")
