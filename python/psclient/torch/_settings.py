"""Between a parameter group of torch.optim and the text that psd takes for an optimizer."""

from collections.abc import Mapping
from typing import Any

from psclient import InvalidError

_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0, "amsgrad": False}
_ROWWISE = {"lr": 1e-2, "weight_decay": 0, "initial_accumulator_value": 0, "eps": 1e-10}
DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 1e-3, "momentum": 0, "dampening": 0, "weight_decay": 0, "nesterov": False},
    "adagrad": _ROWWISE | {"lr_decay": 0},
    "rowwise_adagrad": _ROWWISE,
    "rmsprop": {"lr": 1e-2, "alpha": 0.99, "eps": 1e-8, "weight_decay": 0, "momentum": 0, "centered": False},
    "adam": _ADAM,
    "adamw": _ADAM | {"weight_decay": 1e-2},
    "ftrl": {"lr": 0.1, "beta": 1, "l1": 0, "l2": 0},
}


def defaults_of(kind: str) -> dict[str, Any]:
    if kind not in DEFAULTS:
        raise InvalidError(f"the optimizer is one of {', '.join(DEFAULTS)}, not {kind!r}")
    return dict(DEFAULTS[kind])


def spell(kind: str, group: Mapping[str, Any]) -> str:
    """The group's settings, all of them, as "adam(lr=0.001, ...)"."""
    for key in "maximize", "differentiable":
        if group.get(key):
            raise InvalidError(f"psd's optimizers have no {key}=True")
    if kind == "adam" and group.get("decoupled_weight_decay"):
        raise InvalidError("for decoupled_weight_decay=True, use AdamW")
    words = []
    for key, default in DEFAULTS[kind].items():
        if key == "betas":
            beta1, beta2 = group[key]
            words += [f"beta1={float(beta1)!r}", f"beta2={float(beta2)!r}"]
        else:
            words.append(f"{key}={int(bool(group[key])) if default is False else float(group[key])!r}")
    return f"{kind}({', '.join(words)})"


def parse(text: str) -> dict[str, Any]:
    """The reverse, for the text that a server gives."""
    words = text.replace(" ", "").partition("(")[2].rstrip(")").split(",")
    pairs = (word.split("=") for word in words if word)
    group: dict[str, Any] = {
        key: value == "true" if value in ("true", "false") else float(value) for key, value in pairs
    }
    if "beta1" in group:
        group["betas"] = group.pop("beta1"), group.pop("beta2")
    return group


def states_of(kind: str, group: Mapping[str, Any]) -> set[str]:
    """The settings that are on and need a state, which the servers lay out when a variable is declared."""
    return {key for key in ("momentum", "centered", "amsgrad") if key in DEFAULTS[kind] and group[key]}
