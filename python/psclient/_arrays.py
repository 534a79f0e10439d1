"""What may be a buffer. The extension takes the buffer protocol by itself, and asks here about the rest."""

import array
import sys
from operator import length_hint
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray


class Tensor(Protocol):
    """A torch.Tensor, without importing torch."""

    def data_ptr(self) -> int: ...
    def numel(self) -> int: ...


Array: TypeAlias = "NDArray[Any] | Tensor | memoryview | bytes | bytearray | array.array[Any]"


def describe_tensor(tensor: Any) -> tuple[object, int, int, str, bool] | str | None:
    """Its storage, address, count, dtype and whether it is contiguous; or what is wrong; None if it is none.

    The storage is what must be held, since `tensor.data = ...` frees it while the tensor lives on.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return None
    if not tensor.is_cpu:
        return f"must be on the CPU, not on {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "must be a dense tensor, not a sparse or a nested one"
    if tensor.is_neg():
        return "is a negated view; call resolve_neg() first"
    storage, address, count = tensor.untyped_storage(), tensor.data_ptr(), tensor.numel()
    contiguous = tensor.is_contiguous()
    if count and contiguous and not (address and storage.nbytes() >= tensor.nbytes):
        return "has no memory of its own"
    return storage, address, count, str(tensor.dtype).removeprefix("torch."), contiguous


def shape_of(buffer: Any) -> tuple[int, ...]:
    """What is no buffer gets some shape too, and the extension then refuses it by name."""
    return tuple(buffer.shape) if hasattr(buffer, "shape") else (length_hint(buffer),)
