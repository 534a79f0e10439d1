"""psbench reports its workloads. How fast they are is no matter for a test."""

import json

import pytest
from support.processes import run


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["floor", "grpc"])
def test_every_workload_gets_a_time(transport):
    figures = json.loads(run("psbench", "--transport", transport, "--json").stdout)
    assert figures.keys() == {"ping", "many", "dense", "sparse"}
    assert min(figures.values()) > 0


def test_an_unknown_suite_or_transport_is_wrong_usage():
    assert "unknown suite" in run("psbench", "everything", status=2).stderr
    assert "unknown transport" in run("psbench", "--transport", "pigeon", status=2).stderr
