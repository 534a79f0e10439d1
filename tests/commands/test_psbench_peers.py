"""psbench's suite of two peers reports its figures. How fast anything is, is no matter for a test."""

import json

import pytest
from support.processes import run


@pytest.mark.parametrize("transport", ["shm", pytest.param("grpc", marks=pytest.mark.slow)])
def test_two_peers_report_a_call_and_a_hand_over_whose_values_they_have_checked(transport):
    figures = json.loads(run("psbench", "peers", "--json", "--transport", transport).stdout)
    assert figures.keys() == {"call", "hand-over"}
    assert min(figures.values()) > 0
