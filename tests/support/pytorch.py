"""For tests that need PyTorch, which they get from here, and trainers that are threads."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import SANITIZED, TIMEOUT, environment

if SANITIZED:
    pytest.skip("Python cannot load a library that is built with a sanitizer", allow_module_level=True)
torch = pytest.importorskip("torch")
psclient = pytest.importorskip("psclient")
pst = importlib.import_module("psclient.torch")
torch.set_num_threads(1)


def data_parallel(module):
    """A DataParallel that leaves its module on the CPU, also on a machine with a GPU."""
    wrapper = torch.nn.DataParallel(torch.nn.Identity())
    wrapper.module, wrapper.device_ids = module, []
    return wrapper


class Job:
    """A job on two real shards."""

    def __init__(self, cluster, name="default"):
        self.cluster, self.name, self.clients = cluster, name, []

    def connect(self, **options):
        options = dict(servers=self.cluster.servers, job=self.name, timeout=TIMEOUT) | options
        self.clients.append(psclient.connect(**options))
        return self.clients[-1]

    def run(self, train, *models, **options):
        """Calls train(client, model) in a trainer for each model, and returns the results."""

        def trainer(rank):
            with self.connect(rank=rank, trainers=len(models), **options) as client:
                return train(client, models[rank])

        with ThreadPoolExecutor(len(models)) as pool:
            futures = [pool.submit(trainer, rank) for rank in range(len(models))]
        for future in futures:
            if not isinstance(future.exception(), psclient.TrainerLostError):
                future.result()  # the cause first
        return [future.result() for future in futures]

    def value(self, name):
        with self.connect(observer=True) as client:
            return torch.from_numpy(client.open(name).get().result())

    def rows(self):
        return {
            info["name"]: info["rows"]
            for info in self.cluster.json("--job", self.name, "ls")
            if info.get("width")
        }


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def run_in_processes(job, script, count, *arguments):
    """Runs a script as `count` trainers with a process group of gloo's, and returns what each printed, as
    JSON."""
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(count) as pool:

        def trainer(rank):
            variables = dict(PS_SERVERS=job.cluster.servers, PS_JOB=job.name, PS_RANK=rank, PS_TRAINERS=count)
            done = subprocess.run(
                [sys.executable, "-c", script, f"file://{directory}/group", *map(str, arguments)],
                env=environment(**variables, PYTHONPATH=os.pathsep.join(sys.path), GLOO_SOCKET_IFNAME="lo"),
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
            )
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        return list(pool.map(trainer, range(count)))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def assert_same_state(model, reference):
    assert_close(dict(model.state_dict()), dict(reference.state_dict()))
