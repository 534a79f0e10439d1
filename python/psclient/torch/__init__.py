"""PyTorch models whose weights and optimizer state live on psd. docs/pytorch.md is the manual.

with psclient.connect() as client:
    optimizer = psclient.torch.Adam(client, model, lr=1e-3)
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss(model(inputs), targets).backward()
        optimizer.step()
"""

from psclient.torch._embedding import Embedding, EmbeddingBag, TableSpec
from psclient.torch._kinds import SGD, Adagrad, Adam, AdamW, RMSprop
from psclient.torch._local_sgd import LocalSGD
from psclient.torch._optimizer import Optimizer
from psclient.torch._replica import Replica

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Embedding",
    "EmbeddingBag",
    "LocalSGD",
    "Optimizer",
    "RMSprop",
    "Replica",
    "TableSpec",
]
