"""Turns the programs of one Paddle pserver into PREFIX.conf, for psd, and PREFIX.safetensors, for psctl import.

Run it with Paddle's own Python, on programs saved with `program.desc.serialize_to_string()`; or import it and
call `write(*transpiler.get_pserver_programs(endpoint), prefix)`. See docs/paddle.md.
"""

from __future__ import annotations

import argparse
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from paddle import fluid

SELECTED_ROWS = fluid.core.VarDesc.VarType.SELECTED_ROWS
DEFAULT_MAX_MESSAGE = 64 << 20

# For each of Paddle's ops: psd's name, and psd's setting for each attribute.
OPTIMIZERS = {
    "sgd": ("sgd", {}),
    "momentum": ("sgd", {"mu": "momentum", "use_nesterov": "nesterov"}),
    "adagrad": ("adagrad", {"epsilon": "eps"}),
    "adam": ("adam", {"beta1": "beta1", "beta2": "beta2", "epsilon": "eps"}),
    "ftrl": ("ftrl", {"l1": "l1", "l2": "l2"}),
}
INITIALIZERS = {
    "fill_constant": ("constant", {"value": "val"}),
    "uniform_random": ("uniform", {"min": "a", "max": "b"}),
    "gaussian_random": ("normal", {"mean": "mean", "std": "std"}),
}


class Unsupported(Exception):
    pass


def translate(
    op: Any, known: dict[str, tuple[str, dict[str, str]]], whose: str
) -> tuple[str, dict[str, float]]:
    if op.type not in known:
        raise Unsupported(f"psd has nothing like the op '{op.type}' of {whose}")
    name, keys = known[op.type]
    return name, {ours: op.attr(theirs) for theirs, ours in keys.items()}


def spell(name: str, settings: dict[str, float]) -> str:
    return f"{name}({', '.join(f'{key}={np.float32(value)!s}' for key, value in settings.items())})"


def value_of(scope: Any, name: str) -> Any:
    return np.array(scope.find_var(name).get_tensor())


def optimizer_of(block: Any, scope: Any) -> str:
    """A block merges the trainers' gradients, may add weight decay, and ends with the optimizer."""
    *before, op = block.ops
    parameter = op.input("Param")[0]
    name, settings = translate(op, OPTIMIZERS, parameter)
    for other in before:
        if other.type == "scale" and other.input("X") == [parameter] and name != "ftrl":
            settings["weight_decay"] = other.attr("scale")
        elif other.type != "sum" and not (other.type == "scale" and other.input("X") == other.output("Out")):
            raise Unsupported(
                f"psd has nothing like the op '{other.type}' before the optimizer of {parameter}"
            )
    settings["lr"] = value_of(scope, op.input("LearningRate")[0]).item()
    if name == "adagrad":
        settings["initial_accumulator_value"] = value_of(scope, op.input("Moment")[0]).flat[0]
    if name == "ftrl":
        if op.attr("lr_power") != -0.5:
            raise Unsupported(f"psd's ftrl has an lr_power of -0.5, which {parameter} has not")
        settings.update(beta=0, l2=2 * settings["l2"])
    return spell(name, settings)


def moves_only_sent_rows(block: Any) -> bool:
    op = block.ops[-1]
    sparse = block._var_recursive(op.input("Grad")[0]).type == SELECTED_ROWS
    return sparse and (op.attr("lazy_mode") if op.type == "adam" else op.type in ("sgd", "adagrad", "ftrl"))


def save_tensors(tensors: dict[str, Any], path: Path) -> None:
    header, end = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            file.write(tensor.tobytes())


def write(main: Any, startup: Any, prefix: str) -> None:
    serve = main.global_block().ops[-1]
    if serve.type != "listen_and_serv":
        raise Unsupported("the main program is not a pserver's")
    if serve.attr("lr_decay_block_id") >= 0:
        raise Unsupported("psd runs no learning-rate schedule; set the rate with psctl tune")
    mode = (
        serve.attr("distributed_mode") if serve.has_attr("distributed_mode") else 1 - serve.attr("sync_mode")
    )
    if mode > 1 or serve.has_attr("dc_asgd") and serve.attr("dc_asgd"):
        raise Unsupported("psd serves sync and async trainers, not half-async, geo or DC-ASGD ones")

    scope = fluid.Scope()
    fluid.Executor(fluid.CPUPlace()).run(startup, scope=scope)
    groups: dict[str, dict[str, Any]] = {
        "psd": {"listen": serve.attr("endpoint"), "paddle": "1.x", "paddle-trainers": serve.attr("Fanin")}
    }
    tensors = {}
    for number in serve._blocks_attr_ids("optimize_blocks"):
        block = main.block(number)
        if not block.ops:
            continue
        parameter = main.global_block().var(block.ops[-1].input("Param")[0])
        if parameter.dtype != fluid.core.VarDesc.VarType.FP32:
            raise Unsupported(f"psd trains only float32, which {parameter.name} is not")
        group = groups[f"variable {parameter.name}"] = {"optimizer": optimizer_of(block, scope)}
        if mode == 1:
            group["on-arrival"] = "true"
        if parameter.type == SELECTED_ROWS:  # the distributed table, whose rows have no ids yet
            first = next(op for op in startup.global_block().ops if parameter.name in op.output_arg_names)
            group["init"] = spell(*translate(first, INITIALIZERS, parameter.name))
            group["reduce"] = "sum"
        else:
            tensors[parameter.name] = value_of(scope, parameter.name)
        if moves_only_sent_rows(block) or parameter.type == SELECTED_ROWS:
            group["width"] = str(parameter.shape[1])
        else:
            group["shape"] = ",".join(map(str, parameter.shape))

    largest = max((tensor.nbytes for tensor in tensors.values()), default=0) + (1 << 20)
    if largest > DEFAULT_MAX_MESSAGE:
        groups["psd"]["max-message"] = min(largest, (1 << 31) - 1)
    Path(f"{prefix}.conf").write_text(
        "\n".join(
            f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
            for title, keys in groups.items()
        )
    )
    save_tensors(tensors, Path(f"{prefix}.safetensors"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("main", type=Path, help="the pserver's main program")
    parser.add_argument("startup", type=Path, help="its start-up program")
    parser.add_argument("prefix")
    arguments = parser.parse_args()
    programs = [
        fluid.Program.parse_from_string(path.read_bytes()) for path in (arguments.main, arguments.startup)
    ]
    try:
        write(programs[0], programs[1], arguments.prefix)
    except Unsupported as problem:
        parser.exit(1, f"{parser.prog}: {problem}\n")
