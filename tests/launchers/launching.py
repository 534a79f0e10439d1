"""Runs the recipes as a user does, with the built programs on the PATH."""

import os
import re
import signal
import subprocess

from support.processes import BUILD, ROOT, TIMEOUT, environment

RECIPES = ROOT / "examples/launchers"


def launch(directory, *command, status=0, **variables):
    """Returns the standard output. Programs in `directory` are on the PATH too."""
    variables = dict(PATH=f"{directory}:{BUILD}:{os.environ['PATH']}", TMPDIR="/tmp") | variables
    with subprocess.Popen(
        list(map(str, command)),
        cwd=directory,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=2 * TIMEOUT)
        except BaseException:
            os.killpg(process.pid, signal.SIGTERM)  # which a launcher passes on
            raise
    assert process.returncode == status, output + errors
    return output


def figure(name, output):
    """Only rank 0 prints it, so it also shows that the trainers did not each run alone."""
    (value,) = re.findall(rf"^{name} (\d\.\d{{4}})$", output, re.MULTILINE)
    return float(value)


def saved_step(processes, n_shards):
    """Of the job that a recipe left behind."""
    cluster = processes.cluster(n_shards, "--data-dir", processes.directory / "psd-data")
    (step,) = {shard["job"]["step"] for shard in cluster.json("status")}
    return step
