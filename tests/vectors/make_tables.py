"""Writes bags.ini, from torch.nn.EmbeddingBag, and rows.ini, from the formulas in docs/.

It shares no code with psd. Run it with a Python that has torch and NumPy. The tests read only its output.
"""

import itertools
import random
from pathlib import Path

import numpy
import torch
from make_functions import GAMMA, initial_value, joined, mix, xxh64

BAGS = {
    "bags": [[3], [0, 1, 2, 11], [5, 7], [4, 6, 8]],
    "empty bags and repeated ids": [[], [2, 2, 9, 2], [], [], [9, 0, 9], [2], []],
}
SEED = 42


def bags():
    torch.manual_seed(1)
    for (title, lists), mode, weighted in itertools.product(BAGS.items(), ("sum", "mean"), (False, True)):
        ids = torch.tensor(sum(lists, []))
        offsets = torch.tensor([0, *itertools.accumulate(map(len, lists))][:-1])
        weights = torch.rand(len(ids)) + 0.25 if weighted else None
        module = torch.nn.EmbeddingBag(12, 3, mode="sum" if weighted else mode)
        pooled = module(ids, offsets, weights)
        if weighted and mode == "mean":  # PyTorch has no such mode
            totals = [part.sum() if len(part) else 1.0 for part in weights.split(list(map(len, lists)))]
            pooled = pooled / torch.tensor(totals)[:, None]
        upstream = torch.randn(pooled.shape)
        pooled.backward(upstream)
        yield f"\n[{'weighted ' * weighted}{mode} of {title}]"
        tensors = dict(ids=ids, offsets=offsets, weights=weights, rows=module.weight, upstream=upstream)
        for key, tensor in (tensors | dict(pooled=pooled, gradient=module.weight.grad)).items():
            if tensor is not None:
                yield f"{key}=" + ";".join(f"{value:.9g}" for value in tensor.flatten().tolist())


def start(name, id, width):
    return numpy.float32([initial_value(name, SEED, "uniform", dict(a=1, b=2), id, i) for i in range(width)])


def rowwise_adagrad(name, id, gradients, lr=0.01, weight_decay=0, initial_accumulator_value=0, eps=1e-10):
    w, total = start(name, id, len(gradients[0])).astype(float), initial_accumulator_value
    for gradient in gradients:
        g = gradient + weight_decay * w
        total += numpy.mean(g * g)
        w -= lr * g / (numpy.sqrt(total) + eps)
    return w


def add_in_bfloat16(name, id, gradients):
    w = torch.from_numpy(start(name, id, len(gradients[0]))).bfloat16().float().numpy()
    for n, gradient in enumerate(gradients, 1):
        stream = mix(mix(mix(xxh64(name) + SEED * GAMMA) ^ mix(id)) ^ n)
        noise = [mix(stream + (i // 4 + 1) * GAMMA) >> 16 * (i % 4) & 0xFFFF for i in range(len(w))]
        bits = (w + numpy.float32(gradient)).view(numpy.uint32) + numpy.uint32(noise)
        w = (bits >> 16 << 16).view(numpy.float32)
    return w


def rows():
    rng = random.Random(3)
    tuned = dict(lr=0.1, weight_decay=0.05, initial_accumulator_value=0.5, eps=0.01)
    cases = [
        (1, 0, {}),
        (16, 5, dict(lr=0.2)),
        (37, -3, tuned),
        (1, 0, None),
        (7, -1, None),
        (18, 2**40, None),
    ]
    for width, id, settings in cases:
        name = f"{'bfloat16' if settings is None else 'float32'} of width {width}"
        gradients = [[rng.randint(-999, 999) / 1000 for _ in range(width)] for _ in range(6)]
        if settings is None:
            optimizer, values = "add", add_in_bfloat16(name, id, gradients)
        else:
            spelled = ", ".join(f"{key}={value}" for key, value in settings.items())
            optimizer = f"rowwise_adagrad({spelled})" if settings else "rowwise_adagrad"
            values = rowwise_adagrad(name, id, gradients, **settings)
        yield f"\n[{name}]\noptimizer={optimizer}\nid={id}"
        yield f"gradients={joined(sum(gradients, []))}\nvalues={joined(values.tolist())}"


def main():
    heading = f"# Made by {Path(__file__).name} with PyTorch {torch.__version__.split('+')[0]}."
    for name, lines in ("bags.ini", bags()), ("rows.ini", rows()):
        Path(__file__).with_name(name).write_text("\n".join([heading, *lines]) + "\n")


if __name__ == "__main__":
    main()
