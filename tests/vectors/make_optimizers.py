"""Writes optimizers.ini: what PyTorch's optimizers, and the FTRL paper's algorithm, make of 20 gradients.

Run it with a Python that has torch. The tests read only its output.
"""

import math
import random
from pathlib import Path

import torch

N_STEPS, N_ROWS, WIDTH = 20, 3, 4
RECORDED_STEPS = (1, 2, 3, 10, 11, 20)
TUNED_AFTER = 10

# The small values show an error in the update that the large ones would hide.
START = [1.5, -0.75, 0, -(2**-9), -2.25, 0.625, 2**-8, 0, 3, 0, -1.25, 2**-10]

# A name, its settings, and those that are tuned half way.
CASES = [
    ("sgd", {}, {}),
    ("sgd", dict(lr=0.05, weight_decay=0.1), {}),
    ("sgd", dict(lr=0.02, momentum=0.9), dict(lr=0.005)),
    ("sgd", dict(lr=0.02, momentum=0.8, dampening=0.3, weight_decay=0.01), {}),
    ("sgd", dict(lr=0.02, dampening=0.3), {}),
    ("sgd", dict(lr=0.02, momentum=0.9, nesterov=True, weight_decay=0.01), dict(momentum=0.5)),
    ("adagrad", {}, {}),
    ("adagrad", dict(lr=0.1, lr_decay=0.05, weight_decay=0.02, initial_accumulator_value=0.1, eps=1e-2), {}),
    ("rmsprop", {}, {}),
    ("rmsprop", dict(lr=0.02, alpha=0.9, eps=1e-2, weight_decay=0.05, momentum=0.7), {}),
    ("rmsprop", dict(alpha=0.95, centered=True), dict(lr=0.003)),
    ("rmsprop", dict(alpha=0.95, momentum=0.5, centered=True), {}),
    ("adam", {}, {}),
    ("adam", dict(lr=0.05, beta1=0.7, beta2=0.9, eps=1e-2, weight_decay=0.1), dict(lr=0.01)),
    ("adam", dict(lr=0.05, beta2=0.6, amsgrad=True), {}),
    ("adamw", {}, {}),
    ("adamw", dict(lr=0.05, beta1=0.5, beta2=0.7, eps=1e-3, weight_decay=0.2, amsgrad=True), dict(lr=0.02)),
    ("ftrl", {}, {}),
    ("ftrl", dict(lr=0.5, beta=0.25, l1=1.5, l2=0.3), {}),
]


class Ftrl(torch.optim.Optimizer):
    """Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches", in double precision."""

    def __init__(self, params, lr=0.1, beta=1, l1=0, l2=0):
        super().__init__(params, dict(alpha=lr, beta=beta, l1=l1, l2=l2))

    def step(self):
        alpha, beta, l1, l2 = (self.defaults[key] for key in ("alpha", "beta", "l1", "l2"))
        for w in self.param_groups[0]["params"]:
            for i, g in enumerate([] if w.grad is None else w.grad.tolist()):
                z, n = self.state[w].get(i, (0, 0))
                sigma = (math.sqrt(n + g * g) - math.sqrt(n)) / alpha
                z, n = self.state[w][i] = z + g - sigma * float(w[i]), n + g * g
                shrunk = 0 if abs(z) <= l1 else z - math.copysign(l1, z)
                w[i] = -shrunk / ((beta + math.sqrt(n)) / alpha + l2)


OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "ftrl": Ftrl,
}


def make_gradients():
    """They change sign, but on the whole lead away from 0, where a relative error would mean nothing."""
    rng = random.Random(2)
    signs = [-1 if value > 0 else 1 for value in START]
    return [
        [sign * rng.randint(32 if step < 3 else -24, 96) / 64 for sign in signs] for step in range(N_STEPS)
    ]


def train(name, settings, tuned, gradients, sent):
    """Each row is a parameter of its own. `sent` says which rows have a gradient in each step."""
    settings = dict(settings)
    if "beta1" in settings or "beta2" in settings:
        settings["betas"] = settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)
    dtype = torch.float64 if name == "ftrl" else torch.float32
    rows = [row.clone() for row in torch.tensor(START, dtype=dtype).view(N_ROWS, WIDTH)]
    optimizer = OPTIMIZERS[name](rows, **settings)
    for step in range(1, N_STEPS + 1):
        for i, gradient in enumerate(torch.tensor(gradients[step - 1], dtype=dtype).view(N_ROWS, WIDTH)):
            rows[i].grad = gradient if sent[step - 1][i] else None
        optimizer.step()
        if step == TUNED_AFTER:
            optimizer.param_groups[0].update(tuned)
        if step in RECORDED_STEPS:
            yield step, torch.cat(rows).tolist()


def spell(settings):
    return ", ".join(f"{key}={value}".lower() for key, value in settings.items())


def numbers(values):
    return ";".join(f"{value:.8g}" for value in values)


def main():
    gradients = make_gradients()
    always = [[1] * N_ROWS] * N_STEPS
    sometimes = [[1, step % 3 != 0, step in (1, 2, 8, 9, 15, 19)] for step in range(N_STEPS)]
    lines = [f"# Made by {Path(__file__).name} with PyTorch {torch.__version__.split('+')[0]}.", "[inputs]"]
    lines.append("start=" + ";".join(map(repr, START)))
    for step in range(N_STEPS):
        lines += [
            f"gradient{step + 1}={numbers(gradients[step])}",
            f"sent{step + 1}={numbers(sometimes[step])}",
        ]
    for name, settings, tuned in CASES:
        lines += ["", f"[{name}({spell(settings)})]" if settings else f"[{name}]"]
        if tuned:
            lines.append(f"tune{TUNED_AFTER}={spell(tuned)}")
        for key, sent in ("dense", always), ("rows", sometimes):
            lines += [
                f"{key}{step}={numbers(w)}" for step, w in train(name, settings, tuned, gradients, sent)
            ]
    Path(__file__).with_name("optimizers.ini").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
