"""Between tensors on any device and the host memory that the library reads and writes."""

import mmap
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from psclient import Client, Dense, InvalidError

MIN_SHARED = 64 << 10  # bytes; the library copies smaller values anyway


def to_host(tensor: Tensor) -> Tensor:
    """For the library to read: the tensor's own memory, if that is contiguous and on the CPU."""
    return tensor.detach().cpu().contiguous()


def stream_of(gradient: Tensor) -> Any:
    """The stream of the autograd node that is running, or None if the gradient's device has no streams."""
    backend = None if gradient.is_cpu else getattr(torch, gradient.device.type, None)
    current_stream = getattr(backend, "current_stream", None)
    return current_stream() if current_stream else None


def check_output(name: str, tensor: Tensor) -> None:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InvalidError(f"'{name}' has no values yet: it is lazy, or on the meta device")
    if tensor.layout is not torch.strided or not tensor.is_contiguous():
        raise InvalidError(f"'{name}' is not contiguous, so it cannot be read into")


def is_shared(tensor: Tensor) -> bool:
    """Whether anything else has its memory: a view, or an array."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2  # the tensor, and `storage`


def _is_movable(tensor: Tensor) -> bool:
    """Whether it is a parameter whose memory nothing else refers to: no view, array, process or device."""
    storage = tensor.untyped_storage()
    return (
        type(tensor) is torch.nn.Parameter
        and storage.resizable()
        and storage.nbytes() == tensor.nbytes
        and not (is_shared(tensor) or storage.is_shared() or tensor.is_pinned() or tensor.is_inference())
    )


@torch.inference_mode(False)  # or the parameters could never be trained again
def landings_for(client: Client, tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Arranges for shards on this host to write the large tensors' values in place.

    Parameters on the CPU move into one of the client's arrays. For each tensor on a device, the result has a
    tensor in that array, through which its values pass.
    """
    if all(shard.transport != "shm" for shard in client.stats().shards):
        return {}
    chosen = [t for t in tensors if t.nbytes >= MIN_SHARED and (not t.is_cpu or _is_movable(t))]
    sizes = [-(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE for tensor in chosen]
    memory, offset, landings = client.array(sum(sizes), "uint8"), 0, {}
    for tensor, size in zip(chosen, sizes, strict=True):
        place = (
            torch.from_numpy(memory[offset : offset + tensor.nbytes]).view(tensor.dtype).view(tensor.shape)
        )
        offset += size
        if tensor.is_cpu:
            tensor.data = place.copy_(tensor.detach())
        else:
            landings[tensor] = place
    return landings


def read_all(client: Client, pairs: Iterable[tuple[Dense, Tensor]], landings: dict[Tensor, Tensor]) -> None:
    """Reads each variable into its tensor, and waits for all of the client's calls."""
    staged = []
    for variable, tensor in pairs:
        if tensor.is_cpu:
            variable.get(tensor)
            torch.autograd.graph.increment_version(tensor)  # so that autograd refuses a graph from before
        else:
            check_output(variable.name, tensor)
            landing = landings.get(tensor)
            if landing is None or (landing.shape, landing.dtype) != (tensor.shape, tensor.dtype):
                landing = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            staged.append((tensor, variable.get(landing)))
    try:
        client.wait()
    finally:  # a refused gradient fails the wait, and none of the reads
        for tensor, future in staged:
            if future.done() and not future.exception():
                with torch.no_grad():
                    tensor.copy_(future.result())
