"""Writes functions.ini: placement and initial values as docs/ specifies them, and 16-bit floats.

It shares no code with psd. Run it with a Python that has torch and NumPy. The tests read only its output.
"""

import hashlib
import math
import struct
from pathlib import Path

import numpy
import torch

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15
P1, P2, P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
P4, P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5

IDS = [0, 1, -1, 7, 123456789, 2**32, 2**63 - 1, -(2**63)]
SHARD_COUNTS = [1, 2, 3, 4, 9, 100, 4096]
NAMES = ["w", "users", "層/weight", "encoder.layer.11.attention.bias"]
INITIALIZERS = [
    ("w", 0, "uniform", dict(a=0, b=1)),
    ("users", 42, "uniform", dict(a=-0.05, b=0.3)),
    ("w", 0, "normal", dict(mean=0, std=1)),
    ("層/weight", MASK, "normal", dict(mean=-2, std=0.05)),
]


def rotate(x, n):
    x &= MASK
    return (x << n | x >> 64 - n) & MASK


def xxh64(name):
    """With seed 0, for fewer than 32 bytes."""
    data = name.encode()
    assert len(data) < 32
    h = P5 + len(data)
    while len(data) >= 8:
        h = rotate(h ^ rotate(int.from_bytes(data[:8], "little") * P2, 31) * P1, 27) * P1 + P4
        data = data[8:]
    if len(data) >= 4:
        h = rotate(h ^ int.from_bytes(data[:4], "little") * P1, 23) * P2 + P3
        data = data[4:]
    for byte in data:
        h = rotate(h ^ byte * P5, 11) * P1
    h &= MASK
    h = (h ^ h >> 33) * P2 & MASK
    h = (h ^ h >> 29) * P3 & MASK
    return h ^ h >> 32


def mix(x):
    x &= MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def jump(key, n_shards):
    """Jump consistent hash (Lamping and Veach, 2014)."""
    shard, hop = -1, 0
    while hop < n_shards:
        shard, key = hop, (key * 2862933555777941757 + 1) & MASK
        hop = int((shard + 1) * (2.0**31 / ((key >> 33) + 1)))
    return shard


def ln(x):
    half, exponent = math.frexp(x)
    t = (2 * half - math.sqrt(2)) / (2 * half + math.sqrt(2))
    series = 1 / 13
    for k in 11, 9, 7, 5, 3, 1:
        series = 1 / k + (t * t) * series
    result = (exponent - 0.5) * 0.6931471805599453 + 2 * t * series
    assert abs(result - math.log(x)) < 1e-11
    return result


def sin(x):
    series = 1
    for k in 15, 13, 11, 9, 7, 5, 3:
        series = 1 - (x * x) * (1 / (k * (k - 1))) * series
    assert abs(x * series - math.sin(x)) < 1e-11
    return x * series


def initial_value(name, seed, kind, settings, unit, position):
    stream = mix(mix(xxh64(name) + seed * GAMMA) ^ mix(unit))
    bits = mix(stream + (position + 1) * GAMMA)
    u, v = ((bits & 0xFFFFFFFF) + 0.5) / 2**32, ((bits >> 32) + 0.5) / 2**32
    if kind == "uniform":
        return settings["a"] + (settings["b"] - settings["a"]) * u
    return settings["mean"] + settings["std"] * (math.sqrt(abs(2 * ln(u))) * sin(math.pi * (v - 0.5)))


def joined(values):
    return ";".join(map(repr, values))


def placements():
    yield f"[rows]\nshards={joined(SHARD_COUNTS)}"
    for id in IDS:
        yield f"{id}={joined(jump(mix(id), n) for n in SHARD_COUNTS)}"
    for name in NAMES:
        yield f"\n[blocks of {name}]\nshards={joined(SHARD_COUNTS)}"
        for block in 0, 1, 2, 2**24 - 1:
            yield f"{block}={joined(jump(mix(xxh64(name) + block * GAMMA), n) for n in SHARD_COUNTS)}"


def initializers():
    for number, (name, seed, kind, settings) in enumerate(INITIALIZERS):
        spelled = ", ".join(f"{key}={value}" for key, value in settings.items())
        yield f"\n[initializer {number}]\nname={name}\nseed={seed}\ninit={kind}({spelled})"
        for id in IDS:
            yield f"{id}={joined(initial_value(name, seed, kind, settings, id, i) for i in range(4))}"


def halves():
    """Checksums over every 16-bit value, and over the floats at and beside every tie between two of them."""
    every = numpy.arange(2**16, dtype=numpy.uint16).view(numpy.int16)
    lows = [high + step for high in range(0, 2**16, 2**12) for step in (0, 1, 2**12 - 1)]
    floats = (numpy.arange(2**16, dtype=numpy.uint32)[:, None] << 16 | numpy.uint32(lows)).view(numpy.float32)
    floats = torch.from_numpy(floats[~numpy.isnan(floats)])
    for name, dtype in ("float16", torch.float16), ("bfloat16", torch.bfloat16):
        widened = torch.from_numpy(every).view(dtype).double()
        widened = widened[~widened.isnan()].tolist()
        narrowed = floats.to(dtype).view(torch.int16).numpy()
        yield f"\n[{name}]"
        yield "widened=" + hashlib.sha256(struct.pack(f"<{len(widened)}d", *widened)).hexdigest()
        yield "narrowed=" + hashlib.sha256(narrowed.tobytes()).hexdigest()


def main():
    assert xxh64("") == 0xEF46DB3751D8E999
    lines = [f"# Made by {Path(__file__).name}.", *placements(), *initializers(), *halves()]
    Path(__file__).with_name("functions.ini").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
