"""PyTorch models whose weights and optimizer state live on psd. docs/pytorch.md is the manual.

with psclient.connect() as client:
    optimizer = psclient.torch.Adam(client, model, lr=1e-3)
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss(model(inputs), targets).backward()
        optimizer.step()
"""

from psclient.torch._collections import EmbeddingBagCollection, EmbeddingCollection
from psclient.torch._configs import EmbeddingBagConfig, EmbeddingConfig, PoolingType
from psclient.torch._embedding import Embedding, EmbeddingBag
from psclient.torch._kinds import SGD, Adagrad, Adam, AdamW, RMSprop
from psclient.torch._loader import Prefetcher
from psclient.torch._local_sgd import LocalSGD
from psclient.torch._materialize import materialize
from psclient.torch._optimizer import Optimizer
from psclient.torch._planner import load_planner
from psclient.torch._replica import Replica
from psclient.torch._rows import TableSpec

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "EmbeddingCollection",
    "EmbeddingConfig",
    "LocalSGD",
    "Optimizer",
    "PoolingType",
    "Prefetcher",
    "RMSprop",
    "Replica",
    "TableSpec",
    "load_planner",
    "materialize",
]
