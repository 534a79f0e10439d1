"""What goes from one trainer to another."""

import array
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psclient._arrays import Array, shape_of
from psclient._errors import Error, MisuseError
from psclient._native import Connection
from psclient._structs import DTYPES, dtype_of, numpy_dtype

Outgoing: TypeAlias = tuple[int, Array, list[tuple[Array, int, Array]]]


@dataclass(frozen=True, eq=False)
class Parcel:
    """One that has arrived. Its data and tensors are views of the library's memory, which they keep alive.

    `dtypes` names each tensor's, since a bfloat16 is an array of uint16. `sent_at` is in seconds since 1970,
    by the sender's clock. `dead` says that put() was given no tensor.
    """

    type: int
    data: memoryview
    tensors: tuple[NDArray[Any], ...]
    dtypes: tuple[str, ...]
    sender: int
    sender_name: str
    sent_at: float
    dead: bool


def parcel_from_c(fields: dict[str, Any]) -> Parcel:
    tensors = fields["tensors"]
    fields["data"] = memoryview(fields["data"])
    fields["dtypes"] = tuple(DTYPES[dtype] for _, dtype, _ in tensors)
    fields["tensors"] = tuple(
        np.ndarray(shape, numpy_dtype(DTYPES[dtype]), memory) for memory, dtype, shape in tensors
    )
    return Parcel(**fields)


def outgoing(kind: int, data: Array, tensors: Iterable[Array]) -> Outgoing:
    if hasattr(tensors, "shape"):
        raise TypeError("tensors is a list of arrays, not one array")
    return kind, data, [(tensor, dtype_of(tensor), array.array("q", shape_of(tensor))) for tensor in tensors]


class Request:
    """Another trainer's call. Answer or refuse it once, in the handler or later on any thread.

    One that is dropped unanswered is refused.
    """

    def __init__(self, connection: Connection, handle: object, arguments: Parcel) -> None:
        self._connection, self._handle = connection, handle
        self.arguments = arguments

    def answer(self, data: Array = b"", tensors: Iterable[Array] = (), *, type: int = 0) -> None:
        """Copies the results, and sends them to the caller."""
        self._check_first(self._connection.answer(self._handle, outgoing(type, data, tensors)))

    def refuse(self, reason: str) -> None:
        """The caller gets HandlerFailedError with these words."""
        self._check_first(self._connection.refuse(self._handle, reason))

    @staticmethod
    def _check_first(first: bool) -> None:
        if not first:
            raise MisuseError("the request has been answered or refused already")

    def __del__(self) -> None:
        with contextlib.suppress(Error):
            self._connection.refuse(self._handle, "its handler dropped the request without an answer")
