"""Ids: any integers as the library's int64, and strings by a hash."""

import array
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psclient import _native
from psclient._arrays import Array
from psclient._errors import InvalidError

Ids: TypeAlias = "Array | Sequence[int]"
_INT64 = np.dtype(np.int64)


def hash_ids(texts: str | bytes | Iterable[Any]) -> NDArray[np.int64]:
    """The id of each str or bytes, in the shape of `texts`: XXH64 of its UTF-8 with seed 0, as
    ps_hash_id()."""
    if isinstance(texts, Iterable) and not isinstance(texts, Sequence) and not hasattr(texts, "shape"):
        texts = list(texts)
    items = np.asarray(texts, dtype=object)
    return np.frombuffer(_native.hash_ids(items.ravel().tolist()), np.int64).reshape(items.shape)


def integers(ids: Ids) -> Array:
    """Contiguous int64, in the same shape. An id from 2**63 on is the negative one with the same 64 bits.

    What holds no integers is returned as it is, and the extension then refuses it by name.
    """
    if isinstance(ids, np.ndarray | np.integer):
        if ids.dtype is _INT64 and ids.flags.c_contiguous and ids.flags.aligned and ids.ndim:
            return ids
        return np.array(ids, np.int64, order="C") if ids.dtype.kind in "iu" else ids
    if isinstance(ids, list | tuple | range):
        return _from_python(ids)
    torch = sys.modules.get("torch")
    if torch and isinstance(ids, torch.Tensor):
        is_integer = not (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool)
        return ids.long().contiguous() if is_integer and ids.layout is torch.strided else ids  # type: ignore[no-any-return]
    is_typed = isinstance(ids, array.array) or (isinstance(ids, memoryview) and ids.format != "B")
    if is_typed or hasattr(ids, "__array__"):  # such as a column of pandas
        return integers(np.asarray(ids))
    return ids  # type: ignore[return-value]


def _from_python(ids: Any) -> NDArray[np.int64]:
    """NumPy would make floats of [2**63, -1], and integers of [1.5] if it were asked for int64."""
    try:
        return np.asarray(array.array("q", ids))
    except (OverflowError, TypeError):
        items = np.array(ids, dtype=object)
        return (
            np.array([_bits_of(item) for item in items.flat], np.uint64).view(np.int64).reshape(items.shape)
        )


def _bits_of(item: Any) -> int:
    if isinstance(item, str | bytes):
        raise TypeError(f"the id {item!r:.100} is no integer; psclient.hash_ids() makes ids of strings")
    if not -(2**63) <= (number := operator.index(item)) < 2**64:
        raise InvalidError(f"the id {number} has more than 64 bits")
    return number % 2**64
