"""A torch.optim.Optimizer whose state lives on the servers."""

import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.utils.weak import WeakIdKeyDictionary

from psclient import Client, InvalidError, MisuseError, Spec
from psclient.torch import _settings
from psclient.torch._early import GIVE_UP, EarlySender
from psclient.torch._existing import Existing
from psclient.torch._gradient import send_gradients
from psclient.torch._trained import TrainedReplica

_owners = WeakIdKeyDictionary()  # by parameter: a weak reference to its latest optimizer


class Optimizer(torch.optim.Optimizer):
    """Keeps all of the model's state_dict on the servers, and trains `params`, by default all, by `kind`.

    `existing` says what happens if the job has the model already: "resume" takes the job's values and
    optimizer state, "alter" does so too but gives the job the model's optimizers and its tables' widths and
    policies, "overwrite" replaces them with the model's values and a fresh state, and "error" refuses
    a job that has taken steps. A group may name another kind as "optimizer". `prefix` goes before every name.
    With `send_in_backward`, gradients leave during backward(). With wire=torch.bfloat16, gradients and reads
    travel in half the bytes.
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
        existing: Existing = "resume",
        **settings: Any,
    ) -> None:
        if not isinstance(client, Client) or not isinstance(model, nn.Module):
            raise TypeError("the first arguments are the client and the model, and then come the parameters")
        defaults = _settings.defaults_of(kind)
        if unknown := settings.keys() - defaults.keys():
            raise TypeError(f"psd's {kind} has no setting {min(unknown)!r}, but {', '.join(defaults)}")
        if client.rank < 0:
            raise MisuseError("an observer takes no steps; to evaluate a model, use a Replica")
        self.client, self._kind = client, kind
        self._kinds: list[str] = []
        self._early: EarlySender | None = None
        self._is_replaced = False
        self._last_steps = 0  # for state_dict() once the client is closed
        if params is None:
            params = [p for p in model.parameters() if p.requires_grad or p.dtype == torch.float32]
        super().__init__(params, defaults | settings)

        groups = list(zip(self._kinds, self.param_groups, strict=True))
        self._numbers = {p: number for number, (_, group) in enumerate(groups) for p in group["params"]}
        self._states = [_settings.states_of(*group) for group in groups]
        self._tuned = [""] * len(groups)  # a job that is resumed has the settings of its last step
        texts = [_settings.spell(*group) for group in groups]
        specs = {p: Spec(optimizer=texts[number], wire=wire) for p, number in self._numbers.items()}
        predecessors = self._predecessors()
        self._replica = TrainedReplica(client, model, prefix, specs, existing)
        self._take_over_from(predecessors)
        self._opt_called = self.steps > 0  # lets a scheduler catch up without a warning
        self._fresh_at = self.steps if existing == "overwrite" else 0
        self._describe_state()
        if send_in_backward:
            self._early = EarlySender(client, self._replica.mirrors, self._send_early)

    def _predecessors(self) -> set["Optimizer"]:
        found = {_owners[p]() for p in self._numbers if p in _owners} - {None}
        if any(other.client is self.client and other._early and other._early.has_sent for other in found):
            raise MisuseError(
                f"an earlier optimizer has sent gradients in backward, and taken no step. {GIVE_UP}"
            )
        return found

    def _take_over_from(self, predecessors: set["Optimizer"]) -> None:
        for other in predecessors:
            other._is_replaced = True
            if other._early:
                other._early.stop()
        for parameter in self._numbers:
            _owners[parameter] = weakref.ref(self)
        for rows in self._replica.tables.values():
            rows.trainer = weakref.ref(self)

    def __reduce__(self) -> str:
        raise MisuseError("this optimizer's state is on the servers; take a checkpoint there")

    @property
    def steps(self) -> int:
        """How many steps the job has behind it, those of earlier runs and of other optimizers too."""
        return self.client.steps

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if hasattr(self, "_replica"):
            raise MisuseError(
                "a variable gets its optimizer when it is declared; give this group to the constructor, with "
                "requires_grad off until it is to be trained, or make another optimizer for it"
            )
        kind = param_group.get("optimizer", self._kind)
        if kind != self._kind:
            param_group = _settings.defaults_of(kind) | param_group
        super().add_param_group(param_group)
        self._kinds.append(kind)

    # ---- State ----

    def _describe_state(self) -> dict[str, Any]:
        """In place of a parameter's state stands which one it is. torch.distributed.checkpoint would take a
        step to make one, if there were none."""
        steps = self._last_steps = self._last_steps if self.client.closed else self.steps
        description = {"job": self.client._place.job, "job_step": steps, "is_fresh": steps == self._fresh_at}
        for parameter in self._numbers:
            self.state[parameter] = description.copy()
        return description

    def state_dict(self) -> dict[str, Any]:
        """Has the groups' settings, and says at which step of which job it was taken."""
        self._describe_state()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the groups' settings, and warns if the servers do not have the state that was saved.

        If the model was loaded just before, the next step gives the job its values, as push() would.
        """
        saved = list(state_dict["state"].values())
        if any(state and "job_step" not in state for state in saved):
            raise InvalidError("the state of another optimizer cannot be moved to the servers")
        super().load_state_dict(state_dict | {"state": {}})
        current = self._describe_state()
        for state in [state for state in saved if state][:1]:
            if state != current and not (state["is_fresh"] and current["is_fresh"]):
                warnings.warn(
                    f"the optimizer's state, such as its momentum, is not restored: it was saved at step "
                    f"{state['job_step']} of job '{state['job']}', and the servers go on with "
                    f"{'a fresh one' if current['is_fresh'] else 'theirs'} at step {current['job_step']}. "
                    "To have it back, save it with client.checkpoint(NAME), and restore that with psctl "
                    "before connecting",
                    stacklevel=2,
                )
        self._replica.adopt_what_was_loaded()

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

    # ---- Steps ----

    @torch.compiler.disable  # type: ignore[misc]
    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._early and self._early.has_sent:
            raise MisuseError(f"with send_in_backward, zero_grad() cannot recall the gradients. {GIVE_UP}")
        self._replica.drop_row_gradients()
        for parameter in self._replica.mirrors:
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> Tensor:
        """Clips this trainer's gradients, those of rows too, and returns the norm that they had."""
        if self._early:
            raise MisuseError("with send_in_backward, the gradients have left before they can be clipped")
        return nn.utils.clip_grad_norm_(self._numbers, max_norm, norm_type)

    @torch.compiler.disable  # type: ignore[misc]
    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: float = 1.0,
        skip: bool = False,
        state: bytes | None = None,
    ) -> Any:
        """Sends the gradients, takes the step as Client.step() does, and returns with the new values."""
        try:
            loss = None
            if closure:
                with torch.enable_grad():
                    loss = closure()
            self._check(skip)
            self._tune_all()
            self._replica.store_changes()
            skip = not self._unscale() or skip
            if self._early:
                self._early.end_step()
            if not skip:
                self._send()
            self._replica.drop_row_gradients()
            self._replica.finish_step(weight, skip, state)
            self._last_steps = self.steps
            return loss
        except BaseException:
            self._tuned = [""] * len(self._tuned)
            for name in "grad_scale", "found_inf":  # a GradScaler would multiply its next scale by this one
                self.__dict__.pop(name, None)
            raise

    def _check(self, skip: bool) -> None:
        if self._is_replaced:
            raise MisuseError(
                "a later optimizer has taken over parameters of this one, and the servers keep one state "
                "for each; give each parameter to one optimizer"
            )
        if len(self.state) < len(self._numbers):
            self._describe_state()
            raise MisuseError(
                'the state is on the servers; to reset it, make an optimizer with existing="overwrite"'
            )
        self._replica.check_changes()
        if self._early and getattr(self, "found_inf", None) is not None:
            raise MisuseError(
                f"with send_in_backward, the gradients leave before a GradScaler unscales them. {GIVE_UP}"
            )
        if self._early and not skip and self._early.was_taken_back():
            raise MisuseError(
                f"with send_in_backward, gradients cannot be dropped or replaced after backward(). {GIVE_UP}"
            )

    def _unscale(self) -> bool:
        """A GradScaler sets these attributes for one step. Returns whether the gradients are finite."""
        overflow, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if overflow or scale is None:
            return not overflow
        for parameter in self._numbers:
            if (gradient := parameter.grad) is not None:
                gradient.div_(scale.to(gradient.device))
        return True

    def _tune_all(self) -> None:
        for number, (kind, group) in enumerate(zip(self._kinds, self.param_groups, strict=True)):
            text = _settings.spell(kind, group)
            if text == self._tuned[number]:
                continue
            if lacking := _settings.states_of(kind, group) - self._states[number]:
                raise InvalidError(
                    f"{min(lacking)} was turned on, perhaps by a scheduler, but the servers have no state "
                    "for it; turn it on in the optimizer's constructor"
                )
            for parameter in group["params"]:
                for variable in self._replica.variables_of(parameter):
                    variable.tune(text)
            self._tuned[number] = text

    def _send(self) -> None:
        send_gradients((rows.table, rows.gradient) for rows in self._replica.tables.values() if rows.table)
        for parameter, mirror in self._replica.mirrors.items():
            if (gradient := parameter.grad) is not None:
                mirror.send(gradient)

    def _send_early(self, bucket: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._tune_all()
        for parameter, gradient in bucket:
            self._replica.mirrors[parameter].send(gradient)
