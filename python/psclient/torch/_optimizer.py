"""A torch.optim.Optimizer whose state lives on the servers."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.utils.weak import WeakIdKeyDictionary

from psclient import Client, InvalidError, MisuseError, Spec
from psclient.torch import _settings
from psclient.torch._replica import TrainedReplica

# Each parameter's hook for send_in_backward, which a later optimizer of that parameter removes.
_hooks = WeakIdKeyDictionary()


class Optimizer(torch.optim.Optimizer):
    """Keeps all of the model's state_dict on the servers, and trains `params`, by default all, by `kind`.

    What the job has already replaces the model's own values. A group may name another kind as "optimizer".
    `prefix` goes before every name. With `send_in_backward`, each gradient leaves as soon as it is ready.
    With wire=torch.bfloat16, gradients and reads travel in half the bytes.
    """

    _step_supports_amp_scaling = True  # or a GradScaler would leave out a step that the others wait for

    def __init__(
        self,
        client: Client,
        model: nn.Module,
        params: ParamsT | None = None,
        *,
        kind: str,
        prefix: str = "",
        send_in_backward: bool = False,
        wire: object = None,
        **settings: Any,
    ) -> None:
        if not isinstance(client, Client) or not isinstance(model, nn.Module):
            raise TypeError("the first arguments are the client and the model, and then come the parameters")
        defaults = _settings.defaults_of(kind)
        if unknown := settings.keys() - defaults.keys():
            raise TypeError(f"psd's {kind} has no setting {min(unknown)!r}, but {', '.join(defaults)}")
        if client.rank < 0:
            raise MisuseError("an observer takes no steps; to evaluate a model, use a Replica")
        self.client, self._kind, self._early = client, kind, send_in_backward
        self._kinds: list[str] = []
        if params is None:
            params = [p for p in model.parameters() if p.requires_grad or p.dtype == torch.float32]
        super().__init__(params, defaults | settings)

        groups = list(zip(self._kinds, self.param_groups, strict=True))
        self._numbers = {p: number for number, (_, group) in enumerate(groups) for p in group["params"]}
        self._states = [_settings.states_of(*group) for group in groups]
        self._tuned = [""] * len(groups)  # a job that is resumed has the settings of its last step
        texts = [_settings.spell(*group) for group in groups]
        specs = {p: Spec(optimizer=texts[number], wire=wire) for p, number in self._numbers.items()}
        self._replica = TrainedReplica(client, model, prefix, specs)
        self._opt_called = self.steps > 0  # lets a scheduler catch up without a warning
        for parameter in self._numbers:
            if parameter in _hooks:
                _hooks.pop(parameter).remove()  # type: ignore[no-untyped-call]
        if send_in_backward:
            self._hook_backward()

    def __reduce__(self) -> str:
        raise MisuseError("this optimizer's state is on the servers; take a checkpoint there")

    @property
    def steps(self) -> int:
        """How many steps the job has behind it, those of earlier runs too."""
        return self.client.steps

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if hasattr(self, "_replica"):
            raise MisuseError(
                "a variable gets its optimizer when it is declared; give this group to the constructor, with "
                "requires_grad off until it is to be trained"
            )
        kind = param_group.get("optimizer", self._kind)
        if kind != self._kind:
            param_group = _settings.defaults_of(kind) | param_group
        super().add_param_group(param_group)
        self._kinds.append(kind)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the groups' settings, which is all that state_dict() has."""
        if state_dict["state"]:
            raise InvalidError("the state of another optimizer cannot be moved to the servers")
        super().load_state_dict(state_dict)

    def load_settings(self) -> None:
        """Sets the groups' settings to those of the job's last step, such as a rate that was lowered."""
        for group in self.param_groups:
            for parameter in group["params"][:1]:
                name = self._replica.variables_of(parameter)[0].name
                group.setdefault("initial_lr", group["lr"])
                group.update(_settings.parse(self.client.open(name).info.optimizer))

    def pull(self) -> None:
        """As Replica.pull(). Call it after Client.recover()."""
        self._tuned = [""] * len(self._tuned)
        self._replica.pull()

    def push(self) -> None:
        """As Replica.push(). Call it after changing parameters yourself, as load_state_dict() does."""
        self._replica.push()

    def zero_grad(self, set_to_none: bool = True) -> None:
        for rows in self._replica.tables.values():
            rows.drop_gradient()
        super().zero_grad(set_to_none)

    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> Tensor:
        """Clips this trainer's gradients, those of rows too, and returns the norm that they had."""
        if self._early:
            raise MisuseError("with send_in_backward, the gradients have left before they can be clipped")
        return nn.utils.clip_grad_norm_(self._numbers, max_norm, norm_type)

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: float = 1.0,
        skip: bool = False,
        state: bytes | None = None,
    ) -> Any:
        """Sends the gradients, takes the step as Client.step() does, and returns with the new values."""
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        skip = not self._unscale() or skip
        for mirror in self._replica.mirrors.values():
            if mirror.entry.tensor.requires_grad and mirror.has_changed():
                raise MisuseError(
                    f"'{mirror.entry.name}' was changed here, which this step would undo; call the "
                    "optimizer's push() to keep the change, or pull() to drop it"
                )
        try:
            for number in range(len(self._tuned)):
                self._tune(number)
            self._replica.store_buffers()
            for parameter in () if skip else self._numbers:
                self._send(parameter)
            for rows in self._replica.tables.values():
                rows.drop_gradient()
            self._replica.finish_step(weight, skip, state)
        except BaseException:
            self._tuned = [""] * len(self._tuned)
            raise
        return loss

    def _unscale(self) -> bool:
        """A GradScaler sets these attributes for one step. Returns whether the gradients are finite."""
        overflow, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if overflow is not None and self._early:
            raise MisuseError("with send_in_backward, the gradients leave before a GradScaler unscales them")
        if overflow:
            return False
        for parameter in self._numbers:
            if parameter.grad is not None and scale is not None:
                parameter.grad.div_(scale.to(parameter.device))
        return True

    def _tune(self, number: int) -> None:
        kind, group = self._kinds[number], self.param_groups[number]
        text = _settings.spell(kind, group)
        if text == self._tuned[number]:
            return
        if lacking := _settings.states_of(kind, group) - self._states[number]:
            raise InvalidError(
                f"{min(lacking)} was turned on, perhaps by a scheduler, but the servers have no state for "
                "it; turn it on in the optimizer's constructor"
            )
        for parameter in group["params"]:
            for variable in self._replica.variables_of(parameter):
                variable.tune(text)
        self._tuned[number] = text

    def _send(self, parameter: Tensor) -> None:
        if parameter in self._replica.tables:
            self._replica.tables[parameter].send()
        elif parameter.grad is not None:
            self._replica.mirrors[parameter].send(parameter.grad)

    def _hook_backward(self) -> None:
        reference = weakref.ref(self)  # or the parameters would keep their optimizer alive

        # A gradient on the CPU lives until its successor exists. If all were freed at the end of a step,
        # malloc would give their pages back, and the page faults would cost more than the overlap gains.
        self._sent: dict[int, Tensor | None] = {}

        def send(parameter: Tensor) -> None:
            if optimizer := reference():
                optimizer._tune(optimizer._numbers[parameter])
                optimizer._send(parameter)
                optimizer._sent[id(parameter)] = parameter.grad if parameter.is_cpu else None
                parameter.grad = None  # it is the library's now, and the servers add up what follows

        for parameter in self._numbers:
            if parameter in self._replica.tables:
                self._replica.tables[parameter].tell = send
                continue
            trained = parameter.requires_grad
            _hooks[parameter] = parameter.requires_grad_().register_post_accumulate_grad_hook(send)
            parameter.requires_grad_(trained)
