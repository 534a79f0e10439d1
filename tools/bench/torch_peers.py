"""What `psbench peers` measures, on PyTorch RPC (TensorPipe). Prints one JSON object, as psbench does.

usage: torch_peers.py tcp|local
"""

import torch
import torch_rpc
import workloads


def nothing(*tensors: torch.Tensor) -> None:
    pass


def measure() -> workloads.Figures:
    large = torch.ones(workloads.DENSE_SIZE)
    return {
        "call": workloads.median_microseconds(lambda: torch_rpc.call(nothing), 2000),
        "hand-over": workloads.median_microseconds(lambda: torch_rpc.call(nothing, large), 12),
    }


if __name__ == "__main__":
    torch_rpc.main(measure, __doc__)
