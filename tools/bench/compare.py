"""Runs the four workloads on the floor, psd, PyTorch RPC and TensorFlow, in rounds in which they take turns.

Prints Markdown tables, saves every round's figures, and draws a chart.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import chart
from results import BUFFERS, FLOOR, MEMORY, Results
from workloads import Figures

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
Commands = dict[str, list[str | Path]]  # by system

# TensorFlow listens on every interface, whatever its address. So it gets a network that has only a loopback.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def output_of(command: list[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}{' '.join(map(str, command))} failed with status {done.returncode}")
    return done.stdout


def own_commands(psbench: Path) -> Commands:
    transports = {FLOOR: "floor", "psd, tcp": "tcp", "psd, gRPC": "grpc", "psd, shared memory": "shm"}
    return {system: [psbench, "--json", "--transport", name] for system, name in transports.items()}


def rival_commands(python: Path) -> Commands:
    def version(package: str) -> str:
        script = f"from importlib.metadata import version; print(version({package!r}))"
        return ".".join(output_of([python, "-c", script]).split(".")[:2])

    torch, tensorflow = (
        version("torch"),
        version("tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"),
    )
    return {
        f"PyTorch {torch} RPC, TCP": [python, HERE / "torch_rpc.py", "tcp"],
        f"PyTorch {torch} RPC, local": [python, HERE / "torch_rpc.py", "local"],
        f"TensorFlow {tensorflow} ps": [*LOOPBACK_ONLY, python, HERE / "tf_ps.py"],
    }


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def measure(arguments: argparse.Namespace) -> Results:
    own = own_commands(arguments.psbench)
    own[BUFFERS] = [arguments.psbench, "--json", "--transport", "shm", "--buffers"]
    own[MEMORY] = [arguments.psbench, "--json", "--transport", "memory"]
    rivals = {} if arguments.no_rivals else rival_commands(arguments.rivals_python)
    return take_turns(own, rivals, arguments)


def take_turns(own: Commands, rivals: Commands, arguments: argparse.Namespace) -> Results:
    results = Results(describe_machine())
    for turn in range(arguments.rounds):
        for system, command in (own | rivals if turn < arguments.rival_rounds else own).items():
            figures: Figures = json.loads(output_of(command))
            print(f"round {turn + 1}, {system}: {figures}", file=sys.stderr)
            results.rounds.setdefault(system, []).append(figures)
            results.save(arguments.save)
    return results


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rounds", type=count, default=7, help="of the floor and psd (7)")
    add("--rival-rounds", type=count, default=3, help="how many of those include the rivals (3)")
    add("--no-rivals", action="store_true", help="leave PyTorch and TensorFlow out")
    add("--save", type=Path, default=ROOT / "build/benchmark.json", help="(build/benchmark.json)")
    add("--chart", type=Path, default=ROOT / "docs/benchmark.svg", help="(docs/benchmark.svg)")
    add("--redraw", type=Path, metavar="SAVED", help="measure nothing, and show these figures")
    add("--psbench", type=Path, default=ROOT / "build/psbench", help="(build/psbench)")
    add(
        "--rivals-python",
        type=Path,
        default=ROOT / "build/rivals/bin/python",
        help="(build/rivals/bin/python)",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    try:
        results = Results.load(arguments.redraw) if arguments.redraw else measure(arguments)
        print(results.markdown())
        arguments.chart.write_text(chart.draw(results), encoding="utf-8")
    except (OSError, json.JSONDecodeError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
