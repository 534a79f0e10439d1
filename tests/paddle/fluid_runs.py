"""Runs fluid_job.py's two trainers against two of Paddle's pservers, or two psd, all on loopback.

As a program it prints both servers' time per step: PYTHONPATH=tests python tests/paddle/fluid_runs.py
"""

import json
import os
import socket
import tempfile
from pathlib import Path

from support.processes import ROOT, TIMEOUT, Cluster, Processes
from support.waiting import until

PYTHON = Path(os.environ.get("PSD_PADDLE_PYTHON", ROOT / "build/paddle/bin/python"))
JOB = Path(__file__).with_name("fluid_job.py")


def start(processes, *arguments):
    """Paddle's gRPC would go through a proxy even on loopback."""
    variables = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
    return processes.start(PYTHON, *arguments, **variables, PYTHONPATH="", OMP_NUM_THREADS=1, CPU_NUM=1)


def finish(process, status=0):
    output, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == status, errors
    return output if status == 0 else errors


def free_endpoints():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return ",".join(f"127.0.0.1:{server.getsockname()[1]}" for server in (one, other))


def is_listening(endpoint):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(endpoint.split(":")[1]))) == 0


def train(processes, job, endpoints, *directory):
    trainers = [start(processes, JOB, *job, endpoints, "trainer", rank, *directory) for rank in range(2)]
    return [json.loads(finish(trainer).splitlines()[-1]) for trainer in trainers]


def on_pservers(processes, job, *directory):
    """`job` is the model, the mode and the number of steps."""
    endpoints = free_endpoints()
    servers = [start(processes, JOB, *job, endpoints, "pserver", index) for index in range(2)]
    until(lambda: all(map(is_listening, endpoints.split(","))))
    results = train(processes, job, endpoints, *directory)
    for server in servers:
        server.kill()
    return results


def convert(processes, job):
    """Starts the script on the programs of each pserver."""
    finish(start(processes, JOB, *job, free_endpoints(), "programs", "."))
    script = ROOT / "tools/paddle_to_psd.py"
    return [start(processes, script, f"main{i}", f"startup{i}", f"ps{i}") for i in range(2)]


def on_psd(processes, job, *directory):
    shards = []
    for index, script in enumerate(convert(processes, job)):
        finish(script)
        shards.append(processes.shard("--config", f"ps{index}.conf", "--data-dir", f"data{index}"))
        Cluster(shards[-1:]).psctl("import", processes.directory / f"ps{index}.safetensors")
    return train(processes, job, Cluster(shards).servers, *directory)


def milliseconds_per_step(run, model):
    with tempfile.TemporaryDirectory() as directory, Processes(Path(directory)) as processes:
        return 1000 * max(result["seconds"] for result in run(processes, (model, "sync", 1000)))


if __name__ == "__main__":
    print("| model | Paddle's pservers | psd |\n|---|---|---|")
    for model in ("dense", "sparse", "distributed"):
        times = [f"{milliseconds_per_step(run, model):.2f} ms" for run in (on_pservers, on_psd)]
        print(f"| {model} | {' | '.join(times)} |", flush=True)
