"""Runs the four workloads on psd from Python and from C, the floor and PyTorch RPC, which take turns.

Prints Markdown tables, and saves every round's figures.
"""

import argparse
import sys
from pathlib import Path

from compare import HERE, ROOT, Commands, count, own_commands, take_turns
from results import WORKLOADS, Results, table

# By transport: psd from C, and PyTorch RPC's path.
SIDES = {"tcp": ("psd, tcp", "tcp"), "shm": ("psd, shared memory", "local")}


def from_python(system: str) -> str:
    return f"{system}, from Python"


def torch_rpc(path: str) -> str:
    return f"PyTorch RPC, {path}"


def measure(arguments: argparse.Namespace) -> Results:
    own = own_commands(arguments.psbench)
    rivals: Commands = {}
    for transport, (system, path) in SIDES.items():
        own[from_python(system)] = [sys.executable, HERE / "psd_python.py", transport, arguments.buffers]
        if not arguments.no_rivals:
            rivals[torch_rpc(path)] = [sys.executable, HERE / "torch_rpc.py", path]
    return take_turns(own, rivals, arguments)


def comparisons(results: Results) -> str:
    pairs = [(from_python(system), system) for system, _ in SIDES.values()]
    pairs += [(torch_rpc(path), from_python(system)) for system, path in SIDES.values()]
    rows = [
        [f"{system} / {base}", *(results.ratio_text(system, name, base) for name in WORKLOADS)]
        for system, base in pairs
        if system in results.rounds
    ]
    return table(["ratio of times (range)", *(f"`{name}`" for name in WORKLOADS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench python", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rounds", type=count, default=5, help="of the floor and psd (5)")
    add("--rival-rounds", type=count, default=3, help="how many of those include PyTorch RPC (3)")
    add("--no-rivals", action="store_true", help="leave PyTorch RPC out")
    add("--buffers", choices=["numpy", "torch"], default="numpy", help="what Python hands to psd (numpy)")
    add("--save", type=Path, default=ROOT / "build/python.json", help="(build/python.json)")
    add("--psbench", type=Path, default=ROOT / "build/psbench", help="(build/psbench)")
    results = measure(parser.parse_args())
    print(results.markdown(), comparisons(results), sep="\n\n")


if __name__ == "__main__":
    main()
