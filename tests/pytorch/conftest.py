import contextlib

import pytest


@pytest.fixture
def job(processes):
    from support.pytorch import Job, psclient, torch

    torch.manual_seed(0)
    job = Job(processes.cluster(2, "--data-dir", processes.directory / "data"))
    yield job
    for client in job.clients:
        with contextlib.suppress(psclient.Error):
            client.close()


@pytest.fixture
def client(job):
    return job.connect(rank=0, trainers=1)
