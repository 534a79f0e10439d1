"""Local SGD as in DiLoCo: each trainer takes steps of its own, and the servers step along their mean."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from psclient import Client, InvalidError, MisuseError, Spec
from psclient.torch import _settings
from psclient.torch._embedding import TableModule
from psclient.torch._existing import Existing
from psclient.torch._trained import TrainedReplica


class LocalSGD:
    """Wraps `inner`, any of torch.optim's optimizers, whose state stays here. Give schedulers `inner`.

    After `every` steps, what the parameters have moved goes to the servers as the gradient of an SGD with
    `lr`, `momentum` and `nesterov`, and the model goes on from the result. That is one step of the job.
    """

    def __init__(
        self,
        client: Client,
        model: nn.Module,
        inner: torch.optim.Optimizer,
        *,
        every: int,
        lr: float = 0.7,
        momentum: float = 0.9,
        nesterov: bool = True,
        prefix: str = "",
        wire: object = None,
        existing: Existing = "resume",
    ) -> None:
        if every < 1:
            raise InvalidError(f"a round has at least 1 step, not {every}")
        if client.rank < 0:
            raise MisuseError("an observer takes no steps; to evaluate a model, use a Replica")
        parameters = [parameter for group in inner.param_groups for parameter in group["params"]]
        if {m.weight for m in model.modules() if isinstance(m, TableModule)}.intersection(parameters):
            raise InvalidError("the rows of a table cannot take local steps; use torch.nn.Embedding")
        outer = {"lr": lr, "momentum": momentum, "nesterov": nesterov and momentum != 0}
        text = _settings.spell("sgd", _settings.defaults_of("sgd") | outer)
        specs = {parameter: Spec(optimizer=text, wire=wire) for parameter in parameters}
        self.client, self.inner, self.every = client, inner, every
        self._replica = TrainedReplica(client, model, prefix, specs, existing)
        self._text = text
        self._begin_round()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.inner.param_groups

    @property
    def rounds(self) -> int:
        """How many rounds the job has behind it, those of earlier runs too."""
        return self.client.steps

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.inner.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = self.inner.step(closure) if closure else self.inner.step()
        self._n_local += 1
        if self._n_local >= self.every:
            self.synchronize()
        return loss

    def synchronize(self, *, weight: float = 1.0, state: bytes | None = None) -> None:
        """Ends the round now, as at the end of training. Without a local step, this trainer skips it."""
        self._replica.check_rows()
        for parameter, mirror in self._replica.mirrors.items():
            for variable in mirror.variables:
                variable.tune(self._text)  # a job that is resumed may have other settings
            if self._n_local and parameter.requires_grad:
                mirror.send(self._origins[parameter] - parameter.detach())
        self._replica.store_changes()
        try:
            self._replica.finish_step(weight, not self._n_local, state)
        finally:
            self._begin_round()

    def pull(self) -> None:
        """Drops this round's steps, and reads the whole model. Call it after Client.recover()."""
        self._replica.pull()
        self._begin_round()

    def _begin_round(self) -> None:
        self._n_local = 0
        self._origins: dict[Tensor, Tensor] = {p: p.detach().clone() for p in self._replica.mirrors}
