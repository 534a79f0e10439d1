"""Arrays and tensors in the memory of ps_buffer_new(), which shards on this host read and write in place."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psclient import _native
from psclient._errors import InvalidError
from psclient._structs import DTYPES, number_of, numpy_dtype


def lengths_of(shape: int | Iterable[int]) -> list[int]:
    return [operator.index(length) for length in (shape if isinstance(shape, Iterable) else [shape])]


def new_array(shape: int | Iterable[int], dtype: object) -> NDArray[Any]:
    lengths, kind = lengths_of(shape), np.dtype(numpy_dtype(DTYPES[number_of("dtype", dtype)]))
    if min(lengths, default=0) < 0:
        raise InvalidError(f"the shape {lengths} has a negative length")
    return np.ndarray(lengths, kind, _native.buffer(math.prod(lengths) * kind.itemsize))


def new_tensor(shape: int | Iterable[int], dtype: object) -> Any:
    import torch

    return torch.from_numpy(new_array(shape, dtype)).view(getattr(torch, DTYPES[number_of("dtype", dtype)]))
