"""The optimizers of torch.optim that psd has, under their names. Settings and defaults are PyTorch's."""

from typing import Any, ClassVar

from torch import nn
from torch.optim.optimizer import ParamsT

from psclient import Client
from psclient.torch._optimizer import Optimizer


class _Kind(Optimizer):
    kind: ClassVar[str]

    def __init__(
        self, client: Client, model: nn.Module, params: ParamsT | None = None, **options: Any
    ) -> None:
        super().__init__(client, model, params, kind=self.kind, **options)


class SGD(_Kind):
    """Takes lr, momentum, dampening, weight_decay and nesterov."""

    kind = "sgd"


class Adagrad(_Kind):
    """Takes lr, lr_decay, weight_decay, initial_accumulator_value and eps."""

    kind = "adagrad"


class RMSprop(_Kind):
    """Takes lr, alpha, eps, weight_decay, momentum and centered."""

    kind = "rmsprop"


class Adam(_Kind):
    """Takes lr, betas, eps, weight_decay and amsgrad."""

    kind = "adam"


class AdamW(_Kind):
    """Takes lr, betas, eps, weight_decay and amsgrad."""

    kind = "adamw"
