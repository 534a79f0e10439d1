"""Runs an empty call and a hand-over of 64 MiB on psd and on PyTorch RPC, in rounds in which they take turns.

Prints a Markdown table of the medians, and of psd's times over PyTorch's in the same round.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from compare import HERE, ROOT, count, describe_machine, output_of
from results import rounded, table
from workloads import Figures

PATHS = {"TCP": ("tcp", "tcp"), "one host": ("shm", "local")}  # psd's transport, and PyTorch's


def row(workload: str, path: str, rounds: list[tuple[Figures, Figures]]) -> list[str]:
    ours, theirs = ([figures[workload] for figures in side] for side in zip(*rounds, strict=True))
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    spread = f"({rounded(min(ratios), 2)} to {rounded(max(ratios), 2)})"
    medians = [rounded(statistics.median(times)) for times in (ours, theirs)]
    return [f"`{workload}`, {path}", *medians, f"{rounded(statistics.median(ratios), 2)} {spread}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench peers", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rounds", type=count, default=3, help="(3)")
    add("--psbench", type=Path, default=ROOT / "build/psbench", help="(build/psbench)")
    add(
        "--rivals-python",
        type=Path,
        default=ROOT / "build/rivals/bin/python",
        help="(build/rivals/bin/python)",
    )
    arguments = parser.parse_args()

    rounds: dict[str, list[tuple[Figures, Figures]]] = {path: [] for path in PATHS}
    for turn in range(arguments.rounds):
        for path, (transport, channels) in PATHS.items():
            ours = json.loads(output_of([arguments.psbench, "peers", "--json", "--transport", transport]))
            theirs = json.loads(output_of([arguments.rivals_python, HERE / "torch_peers.py", channels]))
            print(f"round {turn + 1}, {path}: psd {ours}, PyTorch {theirs}", file=sys.stderr)
            rounds[path].append((ours, theirs))
    rows = [row(workload, path, rounds[path]) for workload in ("call", "hand-over") for path in PATHS]
    print(describe_machine() + "\n")
    print(table(["microseconds", "psd", "PyTorch RPC", "psd over PyTorch (range)"], rows))


if __name__ == "__main__":
    main()
