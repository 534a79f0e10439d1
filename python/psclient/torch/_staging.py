"""Between tensors on any device and the host memory that the library reads and writes."""

from collections.abc import Iterable

import torch
from torch import Tensor

from psclient import Client, Dense, InvalidError


def to_host(tensor: Tensor) -> Tensor:
    """For the library to read: the tensor's own memory, if that is contiguous and on the CPU."""
    return tensor.detach().cpu().contiguous()


def check_output(name: str, tensor: Tensor) -> None:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InvalidError(f"'{name}' has no values yet: it is lazy, or on the meta device")
    if tensor.layout is not torch.strided or not tensor.is_contiguous():
        raise InvalidError(f"'{name}' is not contiguous, so it cannot be read into")


def read_all(client: Client, pairs: Iterable[tuple[Dense, Tensor]]) -> None:
    """Reads each variable into its tensor, and waits for all of the client's calls."""
    staged = []
    for variable, tensor in pairs:
        if tensor.is_cpu:
            variable.get(tensor)
            torch.autograd.graph.increment_version(tensor)  # so that autograd refuses a graph from before
        else:
            check_output(variable.name, tensor)
            staged.append((tensor, variable.get(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"))))
    try:
        client.wait()
    finally:  # a refused gradient fails the wait, and none of the reads
        for tensor, future in staged:
            if future.done() and not future.exception():
                with torch.no_grad():
                    tensor.copy_(future.result())
